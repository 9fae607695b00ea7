"""The wire: documents, and one codec for each format."""
