"""Arrow's arrays as values, and back. All but `shapes` load pyarrow, so import them only once it is needed."""
