"""The primitives of a store, on SQLite and on Redis."""
