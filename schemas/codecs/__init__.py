"""One codec for each format, behind one table."""
