"""The model file: a zip archive of one JSON document and NumPy arrays. Loading it runs none of its content."""

from __future__ import annotations

import dataclasses
import io
import json
import os
import zipfile
from collections.abc import Callable, Mapping, Set
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope import __version__
from pp_scope.errors import InputError
from pp_scope.io.output import PathLike, atomic_write

FORMAT = 1
MAX_UNPACKED_BYTES = 16 * 2**30
_DOCUMENT = "pp_scope.json"

#: All that a file can ask to have built. A tag, and the fields of its class, are part of the format.
_RECORDS = {
    "classifier": "estimator.ScopeClassifier",
    "scope": "scope.result.Scope",
    "stream-state": "streams.state.State",
    "predictor": "scope.predictor.Predictor",
    "model": "learning.trained.Trained",
    "network": "network.Network",
    "posterior": "inference.posterior.Posterior",
    "schema": "features.schema.Schema",
    "numeric": "features.schema.Numeric",
    "feature-map": "features.weighting.FeatureMap",
    "weighting": "features.weighting.Weighting",
    "settings": "learning.recipe.Settings",
    "linear": "learning.linear.Linear",
    "calibration": "learning.calibration.Calibration",
    "auto": "learning.default.auto.Auto",
    "paper": "learning.paper.presets.Paper",
    "paper-options": "learning.paper.options.PaperOptions",
    "prior-means": "learning.paper.means.PriorMeans",
}
_TAGS = {f"pp_scope.{home}": tag for tag, home in _RECORDS.items()}


def save(value: Any, path: PathLike) -> None:
    arrays: list[Any] = []
    document = {"format": FORMAT, "written_by": __version__, "content": _encode(value, arrays)}
    with atomic_write(path, "wb") as handle, zipfile.ZipFile(handle, "w") as archive:
        archive.writestr(_member(_DOCUMENT), json.dumps(document), compresslevel=1)
        for number, array in enumerate(arrays):
            with archive.open(_member(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: PathLike, *, base: Any = None) -> Any:
    """Open a saved ``ScopeClassifier``, ``Scope`` or ``Predictor``.

    A file holds no code, and so not the user's own classifier: pass it again as ``base``.
    """
    name = os.fspath(path)
    if not Path(path).is_file():
        raise InputError(f"{name} is a folder, not a model" if Path(path).is_dir() else f"{name} does not exist")
    with Path(path).open("rb") as handle:
        if handle.read(2) != b"PK":
            raise InputError(f"{name} is not a pp_scope model file")
        trouble = "is truncated or damaged"
        try:
            with zipfile.ZipFile(handle) as archive:
                document = _document(archive, name)
                if document["written_by"] != __version__:
                    trouble = f"is damaged, or needs the pp_scope that wrote it, {document['written_by']!r:.20}"
                # A member is read whole, which checks its CRC, and only once, which bounds the memory.
                unread = {member.filename: member for member in archive.infolist()}
                value = _decode(document["content"], lambda member: archive.read(unread.pop(member)))
        except (_Refusal, ImportError):
            raise
        except Exception as error:  # zipfile, zlib and NumPy raise errors of many types on a damaged file
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:160]
            raise InputError(f"{name} {trouble} ({cause})") from None
    if base is not None:
        value.use_base(base)
    return value


class _Refusal(InputError):
    """An error that already names the file."""


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # with a fixed date, so that equal models give equal files
    member.compress_type = zipfile.ZIP_DEFLATED
    return member


def _document(archive: zipfile.ZipFile, name: str) -> Any:
    if _DOCUMENT not in archive.namelist():
        raise _Refusal(f"{name} is not a pp_scope model file")
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise _Refusal(f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**30} GiB")
    document = json.loads(archive.read(_DOCUMENT))
    if document["format"] > FORMAT:
        raise _Refusal(
            f"{name} has format {document['format']}, and this pp_scope reads up to format {FORMAT}; "
            "upgrade to a newer pp_scope"
        )
    if document["content"]["type"] not in ("classifier", "scope", "predictor", "stream-state"):
        raise _Refusal(f"{name} holds no classifier, scope or predictor")
    return document


def _encode(value: Any, arrays: list[Any]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple | range):
        return {"type": "tuple", "items": _encode(list(value), arrays)}
    if isinstance(value, Set | pd.Series):
        return _encode(sorted(value, key=repr) if isinstance(value, Set) else value.tolist(), arrays)
    if isinstance(value, slice):
        return {"type": "slice", "items": _encode([value.start, value.stop, value.step], arrays)}
    if isinstance(value, Mapping) and not sparse.issparse(value):
        return {"type": "dict", "items": _encode([list(item) for item in value.items()], arrays)}
    if isinstance(value, pd.Index):
        return {"type": "index", "items": _encode(value.to_numpy(), arrays)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
        return {"type": "objects", "items": _encode(value.tolist(), arrays)}
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"type": "array", "file": f"{len(arrays) - 1}.npy"}
    if sparse.issparse(value):
        matrix = sparse.csr_array(value)
        parts = [matrix.data, matrix.indices, matrix.indptr]
        return {
            "type": "sparse",
            "shape": _encode(list(matrix.shape), arrays),
            "items": _encode(parts, arrays),
        }
    homes = (f"{kind.__module__}.{kind.__qualname__}" for kind in type(value).__mro__)
    tag = next((_TAGS[home] for home in homes if home in _TAGS), None)
    if tag is None:
        raise InputError(f"a model file holds plain values and no code, so no {type(value).__name__}")
    if hasattr(value, "to_record"):
        fields = value.to_record()
    else:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        fields.pop("notices", None)
    return {"type": tag, "fields": {name: _encode(item, arrays) for name, item in fields.items()}}


def _decode(node: Any, read: Callable[[str], bytes]) -> Any:
    if isinstance(node, list):
        return [_decode(item, read) for item in node]
    if not isinstance(node, dict):
        return node
    items = _decode(node.get("items"), read)
    match node["type"]:
        case "tuple":
            return tuple(items)
        case "slice":
            return slice(*items)
        case "dict":
            return dict(items)
        case "index":
            return pd.Index(items, dtype=items.dtype)
        case "objects":
            return np.array(items, dtype=object)
        case "array":
            return np.lib.format.read_array(io.BytesIO(read(node["file"])), allow_pickle=False)
        case "sparse":
            matrix = sparse.csr_array(tuple(items), shape=tuple(node["shape"]))
            matrix.check_format()  # SciPy's products trust the indices
            return matrix
    module, _, name = _RECORDS[node["type"]].rpartition(".")
    kind = getattr(import_module(f"pp_scope.{module}"), name)
    fields = {key: _decode(item, read) for key, item in node["fields"].items()}
    return getattr(kind, "from_record", kind)(**fields)
