"""Maps and indices to and from files. Needs the `files` extra."""
