"""The errors and warnings that pp_scope raises on purpose."""


class InputError(ValueError):
    """Bad input or usage. The message is one line that names the cause; the CLI exits with status 2."""


class DependencyError(RuntimeError):
    """An optional or broken dependency stops this job. The message says what to install."""


class ScopeWarning(UserWarning):
    """The result is valid, but something about the data deserves the user's attention."""
