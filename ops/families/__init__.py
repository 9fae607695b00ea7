"""One file per operator family. A file's docstring introduces the family in the manual."""
