"""The signed list of tools, and the one gateway that every call passes."""
