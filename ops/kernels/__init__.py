"""Compiled loops that families share, and what compiles them."""
