"""Moved: import these from their new homes."""

from pp_scope.io.output import output_format as output_format
from pp_scope.io.output import write_frames as write_frames
