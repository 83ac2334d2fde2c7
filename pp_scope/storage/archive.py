"""The container of every format: a zip archive of one JSON document and NumPy arrays. Reading it runs no code."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Callable, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.io.output import PathLike, atomic_write
from pp_scope.storage import records
from pp_scope.storage.records import Tagged
from pp_scope.storage.upgrades import upgraded
from pp_scope.version import __version__

FORMAT = 4
MAX_UNPACKED_BYTES = 16 * 2**30
_DOCUMENT = "pp_scope.json"


def save(path: PathLike, kind: str, content: object) -> None:
    """Write ``content``, a dataclass or a mapping with the fields of this kind of `records.CONTENTS`."""

    def holding(kind: str, items: object) -> dict[str, object]:
        return {"type": kind, "items": encode(items)}

    def encode(value: Any) -> object:
        match value:
            case np.generic():
                return encode(value.item())
            case None | str() | int() | float():
                return value
            case list() | pd.Series():
                return list(map(encode, value))
            case Set():
                return encode(sorted(value, key=repr))
            case Tagged(tag, fields):
                return {"type": tag, "fields": {name: encode(item) for name, item in fields.items()}}
            case tuple() | range():
                return holding("tuple", list(value))
            case slice():
                return holding("slice", [value.start, value.stop, value.step])
            case sparse.sparray() | sparse.spmatrix():
                value = sparse.csr_array(value)
                return holding("sparse", [value.data, value.indices, value.indptr]) | {"shape": encode([*value.shape])}
            case Mapping():
                return holding("dict", list(map(list, value.items())))
            case pd.Index():
                return holding("index", value.to_numpy())
            case np.ndarray() if value.dtype.kind in "OT":
                return holding("objects", value.tolist())
            case np.ndarray():
                with archive.open(name := f"{len(archive.filelist)}.npy", "w", force_zip64=True) as member:
                    np.save(member, value, allow_pickle=False)
                return {"type": "array", "file": name, "shape": value.shape}
        return encode(records.describe(value))

    with atomic_write(path) as handle, zipfile.ZipFile(handle, "w", zipfile.ZIP_DEFLATED) as archive:
        document = {"format": FORMAT, "written_by": __version__, "content": encode(records.content(kind, content))}
        # Every member has ZipInfo's fixed date, so equal models give equal files.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document), archive.compression)


def read(path: PathLike) -> Tagged:
    """The kind of a file's content, and its constructor's arguments. A scope's ``predictor`` is such a pair in turn.

    Any fault becomes one line that names the file.
    """
    if not Path(path).is_file():
        raise InputError(f"{path} is a folder, not a model" if Path(path).is_dir() else f"{path} does not exist")
    trouble = "is not a pp_scope model or state file"
    with Path(path).open("rb") as handle:
        try:
            if handle.read(2) == b"PK":
                trouble = "is truncated or damaged"
            archive = zipfile.ZipFile(handle)
            unread = {member.filename: member for member in archive.infolist()}
            if _DOCUMENT not in unread:
                trouble = "is not a pp_scope model or state file"
            if sum(member.file_size for member in unread.values()) > MAX_UNPACKED_BYTES:
                trouble = "is too large"
                raise ValueError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
            document = json.loads(archive.read(_DOCUMENT))
            if document["written_by"] != __version__:
                trouble = f"is damaged, or needs the pp_scope that wrote it, {document['written_by']!r:.20}"
            if (number := document["format"]) not in range(1, FORMAT + 1):
                trouble = "needs a newer pp_scope"
                raise ValueError(f"it has format {number}, and this pp_scope reads up to format {FORMAT}; upgrade")
            # A member is read whole, which checks its CRC, and only once, which bounds the memory.
            content = _decode(document["content"], lambda name: archive.read(unread.pop(name)))
            return records.read(upgraded(content, number))
        except ImportError:
            raise
        except Exception as error:  # zipfile, zlib and NumPy raise errors of many types on a damaged file
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise InputError(f"{path} {trouble} ({cause:.160})") from None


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
            if tuple(node.get("shape", array.shape)) != array.shape:
                raise ValueError(f"{node['file']} does not have the shape that was saved")
            return array
        case "sparse":
            matrix = sparse.csr_array(tuple(items), tuple(node["shape"]))
            matrix.check_format()  # SciPy's products trust the indices
            return matrix
    return Tagged(node["type"], {key: _decode(item, read) for key, item in node["fields"].items()})
