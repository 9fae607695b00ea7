"""A running server: start-up, capacity and telemetry."""
