"""The names of the presets. The command line's help reads them, so this imports nothing."""

#: The default, and its global model alone.
DEFAULT_PRESETS = ("auto", "flat")
#: The models of Taskar, Wong and Koller (2003).
PAPER_PRESETS = ("paper-flat", "paper-flat-global", "unseen", "unseen-fc", "context")
PRESETS = DEFAULT_PRESETS + PAPER_PRESETS
