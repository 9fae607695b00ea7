"""Plan and run: the one checked way to any operator."""
