"""Python for another host: the interpreter, the resolver, and wheels laid out ready to run."""
