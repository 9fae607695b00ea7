"""Durable sessions: one transaction logic over a few primitives that each backend gives."""
