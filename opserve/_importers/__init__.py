"""Pipelines from what other frameworks have fitted."""
