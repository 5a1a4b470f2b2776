"""The HTTP and MCP interfaces, and the server that runs them."""
