"""The files in which scopes' predictors are saved, for serving."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import regex

from pp_scope.errors import InputError
from pp_scope.io.output import PathLike

_STEM_CHARACTERS = 50  # At four bytes each, a name still fits every file system's 255.


def predictor_paths(folder: PathLike, names: Collection[str]) -> dict[str, Path]:
    """A file in the folder, which is made, for each scope: NAME.ppscope, if the name is safe on any system.

    Otherwise, and where names differ only by case, a hash of the name follows what is left of it.
    """
    if Path(folder).exists() and not Path(folder).is_dir():
        raise InputError(f"cannot save the predictors in {folder}: it is a file")
    Path(folder).mkdir(parents=True, exist_ok=True)
    alike, paths = Counter(name.casefold() for name in names), {}
    for name in names:
        stem = regex.sub(r"[^\w.-]+", "_", name).lstrip(".-")[:_STEM_CHARACTERS]
        if stem != name or alike[name.casefold()] > 1:
            stem += "_" + hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
        paths[name] = Path(folder, f"{stem}.ppscope")
    return paths
