"""The recipe: its schema, its reader, and the hosts it is built for."""
