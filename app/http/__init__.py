"""What all routes share: the route class, bodies, callers, conditions, problems and the docs."""
