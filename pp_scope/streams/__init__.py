"""Scopes from time: windows of a dated stream, each of which may draw on its recent past."""

from pp_scope.streams.stream import Stream
from pp_scope.streams.windows import cut_windows

__all__ = ["Stream", "cut_windows"]
