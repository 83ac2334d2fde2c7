"""From training data and a scope's features to a Network."""
