"""Several tags on a row: a binary Eq. 2 for each, over the same features. docs/default.md gives the reasons."""
