"""The pp-scope command: one module for each subcommand."""
