"""From rows as users have them to matrices."""
