"""Predict many scopes: in one process, on one machine's cores, or on a Dask cluster."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from pp_scope.batch.answers import Answers
    from pp_scope.batch.each import AdaptedScopes, adapt_each
    from pp_scope.batch.output import Extras
    from pp_scope.batch.pools import Workers
    from pp_scope.batch.reading import read_run
    from pp_scope.batch.record import Record
    from pp_scope.batch.roles import Roles, TrainingRoles
    from pp_scope.batch.rows import Rows
    from pp_scope.batch.run import Run, predict_to_file
    from pp_scope.batch.tables import read_rows
    from pp_scope.batch.training import fit_files

__all__ = [
    "AdaptedScopes",
    "Answers",
    "Extras",
    "Record",
    "Roles",
    "Rows",
    "Run",
    "TrainingRoles",
    "Workers",
    "adapt_each",
    "fit_files",
    "predict_to_file",
    "read_rows",
    "read_run",
]

# A worker process and --help each need one light module of this package, and should not wait for pandas.
_HOMES = {
    "answers": ["Answers"],
    "each": ["AdaptedScopes", "adapt_each"],
    "output": ["Extras"],
    "pools": ["Workers"],
    "reading": ["read_run"],
    "record": ["Record"],
    "roles": ["Roles", "TrainingRoles"],
    "rows": ["Rows"],
    "run": ["Run", "predict_to_file"],
    "tables": ["read_rows"],
    "training": ["fit_files"],
}
__getattr__ = lazy_loader.attach(__name__, submod_attrs=_HOMES)[0]
