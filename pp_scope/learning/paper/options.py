"""What the paper leaves open, as the ``options`` of its presets."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from pp_scope.errors import InputError
from pp_scope.features.meta import source
from pp_scope.learning.recipe import Settings, check_options

_FLAT = ("frequency", "norm", "html")
_UNSEEN = (*_FLAT, "max_train_rows", "min_scope_rows", "variance")
_TAKES = {
    "paper-flat": _FLAT,
    "paper-flat-global": (*_FLAT, "min_train_rows"),
    "unseen": _UNSEEN,
    "unseen-fc": _UNSEEN,
    "context": (*_UNSEEN, "meta_features"),
}
_CHOICES = {"frequency": ("log", "count", "binary"), "norm": ("length", "sum", "none"), "html": (False, True)}
_LEAST = {"min_train_rows": 1, "max_train_rows": 0, "min_scope_rows": 1}


@dataclass(frozen=True)
class PaperOptions:
    """A feature is local if at most ``max_train_rows`` training rows and at least ``min_scope_rows`` of the
    scope's hold it. ``variance`` is α for Unseen, and β for the others."""

    frequency: Literal["count", "log", "binary"] = "log"
    norm: Literal["length", "sum", "none"] = "length"
    html: bool = False
    min_train_rows: int = 9
    max_train_rows: int = 2
    min_scope_rows: int = 2
    variance: float | None = None
    meta_features: tuple[Any, ...] = ("context",)

    @classmethod
    def read(cls, settings: Settings) -> PaperOptions:
        check_options(settings, _TAKES[settings.preset])
        given = dict(settings.options)
        for name, value in given.items():
            if wanted := _unmet(name, value):
                raise InputError(f"the option {name!r} must be {wanted}; got {value!r}")
        if "meta_features" in given:
            given["meta_features"] = tuple(given["meta_features"])
            for entry in given["meta_features"]:
                source(entry)
        return cls(**given)


def _unmet(name: str, value: Any) -> str | None:
    if name in _CHOICES:
        valid, wanted = value in _CHOICES[name], f"one of {', '.join(map(repr, _CHOICES[name]))}"
    elif name in _LEAST:
        valid = isinstance(value, Integral) and int(value) >= _LEAST[name]
        wanted = f"a whole number, {_LEAST[name]} or more"
    elif name == "variance":
        valid = value is None or (isinstance(value, Real) and 0 <= float(value) < np.inf)
        wanted = "a number, zero or more"
    else:
        valid, wanted = isinstance(value, list | tuple) and len(value) > 0, "a list that is not empty"
    return None if valid else wanted
