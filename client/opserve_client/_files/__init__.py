"""Maps to and from CSV and Parquet files. Needs the `files` extra."""
