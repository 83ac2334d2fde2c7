"""Self-contained HTML reports. ``page`` holds the look that they share."""
