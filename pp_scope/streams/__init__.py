"""Scopes from time: windows of a dated stream, each of which may draw on its recent past."""
