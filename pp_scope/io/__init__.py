"""Read the files that users have, and write files that are never left half done."""

import lazy_loader

# The names are in __init__.pyi. The readers need pandas, which writing a file or printing --help should not wait for.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
