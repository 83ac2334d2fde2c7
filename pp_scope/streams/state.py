"""What `pp_scope.load` gives for a stream's state."""

from types import SimpleNamespace

State = SimpleNamespace
