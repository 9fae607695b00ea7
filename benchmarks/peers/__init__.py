"""Scripts that run in the peers' own environments, and so import nothing of opserve."""
