"""The wire: documents, the forms of a value, and codecs."""
