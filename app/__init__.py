"""The service: a FastAPI application, and the store behind it."""
