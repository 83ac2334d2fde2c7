"""Saved files: the archive, its writer, and a reader for each format."""
