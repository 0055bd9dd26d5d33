"""The ITS's files."""
