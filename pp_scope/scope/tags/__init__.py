"""A scope whose rows have several tags. Each class here is its single-label namesake with one more axis."""
