"""Skills: steps in YAML, or a graph in Python. Both run on LangGraph and reach tools only through the gateway."""
