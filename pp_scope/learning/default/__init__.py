"""What the default's planners share: held-out scopes, what they taught, and known labels."""
