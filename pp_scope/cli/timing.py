"""Moved to `cli.common`."""

from pp_scope.cli.common import Timing as Timing
from pp_scope.cli.common import time_options as time_options
