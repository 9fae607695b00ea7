"""Maps and indices, on one key table."""
