"""The forms in which a value is written, in any encoding."""
