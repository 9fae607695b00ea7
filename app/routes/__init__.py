"""Thin routes: each reads a request, calls the engine or the store, and writes a reply."""
