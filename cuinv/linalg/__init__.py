"""The public functions: argument rules and docstrings, a module per family."""
