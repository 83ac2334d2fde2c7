"""Saved files. They are written in the latest format, and read from any."""

from pp_scope.storage.archive import read as read
from pp_scope.storage.archive import save as save
