"""Moved to `cli.common`."""

from pp_scope.cli.common import open_model as open_model
from pp_scope.cli.common import role_options as role_options
