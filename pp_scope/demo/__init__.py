"""The demo: synthetic messages, fitted and predicted."""
