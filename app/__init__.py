"""The service: settings, HTTP, the engine and the store."""
