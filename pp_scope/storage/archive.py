"""The container of every format: a zip archive of one JSON document and NumPy arrays. Reading it runs no code."""

from __future__ import annotations

import io
import json
import os
import zipfile
from collections.abc import Callable, Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.io.output import PathLike, atomic_write
from pp_scope.version import __version__

MAX_UNPACKED_BYTES = 16 * 2**30
_DOCUMENT = "pp_scope.json"

Built = TypeVar("Built")


class Tagged(NamedTuple):
    """Named values under a tag. What the tags and names mean is up to the format."""

    tag: str
    fields: dict[str, Any]


def write(path: PathLike, number: int, content: Tagged, describe: Callable[[object], Tagged]) -> None:
    """Write a file of the format ``number``. ``describe`` gives the record of any value that is not plain."""
    arrays: list[np.ndarray] = []
    document = {"format": number, "written_by": __version__, "content": _encode(content, arrays, describe)}
    with atomic_write(path, "wb") as handle, zipfile.ZipFile(handle, "w") as archive:
        archive.writestr(_member(_DOCUMENT), json.dumps(document), compresslevel=1)
        for place, array in enumerate(arrays):
            with archive.open(_member(f"{place}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(path: PathLike, readers: Mapping[int, Callable[[Tagged], Built]]) -> Built:
    """What the reader for the file's format makes of its content. Any fault becomes one line that names the file."""
    name = os.fspath(path)
    if not Path(path).is_file():
        raise InputError(f"{name} is a folder, not a model" if Path(path).is_dir() else f"{name} does not exist")
    with Path(path).open("rb") as handle:
        if handle.read(2) != b"PK":
            raise InputError(f"{name} is not a pp_scope model file")
        trouble = "is truncated or damaged"
        try:
            with zipfile.ZipFile(handle) as archive:
                document = _document(archive, name, max(readers))
                if document["written_by"] != __version__:
                    trouble = f"is damaged, or needs the pp_scope that wrote it, {document['written_by']!r:.20}"
                # A member is read whole, which checks its CRC, and only once, which bounds the memory.
                unread = {member.filename: member for member in archive.infolist()}
                content = _decode(document["content"], lambda member: archive.read(unread.pop(member)))
                return readers[document["format"]](content)
        except (_Refusal, ImportError):
            raise
        except Exception as error:  # zipfile, zlib and NumPy raise errors of many types on a damaged file
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:160]
            raise InputError(f"{name} {trouble} ({cause})") from None


def map_records(value: Any, change: Callable[[Tagged], object]) -> Any:
    """``value`` with each record in it changed, the innermost first."""
    if isinstance(value, Tagged):
        return change(Tagged(value.tag, map_records(value.fields, change)))
    if isinstance(value, dict):
        return {key: map_records(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_records(item, change) for item in value)
    return value


class _Refusal(InputError):
    """An error that already names the file."""


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # with a fixed date, so that equal models give equal files
    member.compress_type = zipfile.ZIP_DEFLATED
    return member


def _document(archive: zipfile.ZipFile, name: str, latest: int) -> dict[str, Any]:
    if _DOCUMENT not in archive.namelist():
        raise _Refusal(f"{name} is not a pp_scope model file")
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise _Refusal(f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**30} GiB")
    document = json.loads(archive.read(_DOCUMENT))
    if document["format"] > latest:
        raise _Refusal(
            f"{name} has format {document['format']}, and this pp_scope reads up to format {latest}; "
            "upgrade to a newer pp_scope"
        )
    return document


def _encode(value: object, arrays: list[np.ndarray], describe: Callable[[object], Tagged]) -> object:
    def encode(part: object) -> object:
        return _encode(part, arrays, describe)

    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, Tagged):
        return {"type": value.tag, "fields": {name: encode(item) for name, item in value.fields.items()}}
    if isinstance(value, tuple | range):
        return {"type": "tuple", "items": encode(list(value))}
    if isinstance(value, Set | pd.Series):
        return encode(sorted(value, key=repr) if isinstance(value, Set) else value.tolist())
    if isinstance(value, slice):
        return {"type": "slice", "items": encode([value.start, value.stop, value.step])}
    if sparse.issparse(value):
        matrix = sparse.csr_array(value)
        parts = [matrix.data, matrix.indices, matrix.indptr]
        return {"type": "sparse", "shape": encode(list(matrix.shape)), "items": encode(parts)}
    if isinstance(value, Mapping):
        return {"type": "dict", "items": encode([list(item) for item in value.items()])}
    if isinstance(value, pd.Index):
        return {"type": "index", "items": encode(value.to_numpy())}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
        return {"type": "objects", "items": encode(value.tolist())}
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"type": "array", "file": f"{len(arrays) - 1}.npy", "shape": list(value.shape)}
    return encode(describe(value))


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
            array = np.lib.format.read_array(io.BytesIO(read(node["file"])), allow_pickle=False)
            if list(array.shape) != node.get("shape", list(array.shape)):
                raise ValueError(f"{node['file']} does not have the shape that was saved")
            return array
        case "sparse":
            matrix = sparse.csr_array(tuple(items), shape=tuple(node["shape"]))
            matrix.check_format()  # SciPy's products trust the indices
            return matrix
    return Tagged(node["type"], {key: _decode(item, read) for key, item in node["fields"].items()})
