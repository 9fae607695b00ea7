"""Operators on numpy arrays. Nothing here knows HTTP, a wire format or a store."""
