"""Scopes from time: windows of a dated stream, each of which may draw on its recent past."""

from pp_scope.streams.stream import Stream, Window
from pp_scope.streams.windows import Windows, cut_windows

__all__ = ["Stream", "Window", "Windows", "cut_windows"]
