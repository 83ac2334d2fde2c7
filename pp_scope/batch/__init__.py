"""Predict many scopes: in one process, on one machine's cores, or on a Dask cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pp_scope.batch.output import Extras as Extras
    from pp_scope.batch.reading import read_rows as read_rows
    from pp_scope.batch.reading import read_run as read_run
    from pp_scope.batch.roles import Roles as Roles
    from pp_scope.batch.roles import TrainingRoles as TrainingRoles
    from pp_scope.batch.runner import Workers as Workers
    from pp_scope.batch.to_file import predict_to_file as predict_to_file
    from pp_scope.batch.training import fit_files as fit_files

# A worker process and --help each need one light module of this package, and should not wait for pandas.
_HOMES = {
    "Extras": ".output",
    "Roles": ".roles",
    "TrainingRoles": ".roles",
    "Workers": ".runner",
    "fit_files": ".training",
    "predict_to_file": ".to_file",
    "read_rows": ".reading",
    "read_run": ".reading",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
