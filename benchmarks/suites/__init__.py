"""One module per suite. Its docstring is the method, as the report prints it."""
