"""What fitting keeps of a column. No summary depends on how its values were ordered, or cut into batches."""
