"""Which reader a file gets. The heavy ones are imported only when needed, so that reading CSV stays light."""

from __future__ import annotations

import re
from dataclasses import replace

from pp_scope.errors import InputError
from pp_scope.io.cells import Grid
from pp_scope.io.delimited import read_delimited
from pp_scope.io.encoding import choose_encoding, read_lines
from pp_scope.io.json_records import read_json
from pp_scope.io.options import MBOX, SUFFIXES
from pp_scope.io.source import Source
from pp_scope.io.svmlight import PAIR, read_svmlight

_SIGNATURES = {
    rb"PAR1.*\x15": "parquet",
    rb"ARROW1|\xff\xff\xff\xff...\0": "arrow",
    rb"PK\x03\x04.{26}[^\0]*\.npy": "npz",
    rb"PK\x03\x04.*(\[Content_Types\]|xl/|docProps/|_rels/)": "xlsx",
    MBOX: "mbox",
}
_NOT_TABLES = {
    rb"PK\x03\x04": "a zip archive or a model, not a table; unpack an archive first",
    rb"\x93NUMPY": "one array; save it with the labels, as numpy.savez('data.npz', X=X, y=y) does",
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file; save it as xlsx or CSV",
    rb"(?=.*\0).{257}ustar": "a tar archive; unpack it and give the folder",
}


def read_file(source: Source) -> tuple[str, Grid]:
    """The format, and what the file holds."""
    kind = source.options.format or source.matching(_SIGNATURES)
    if not kind and (what := source.matching(_NOT_TABLES)) and not (source.suffix == ".xlsx" and "zip" in what):
        raise InputError(f"{source.name} is {what}")
    kind = kind or SUFFIXES.get(source.suffix)
    if kind in ("parquet", "arrow", "npz"):
        from pp_scope.io.arrays import read_arrow, read_npz, read_parquet

        return kind, {"parquet": read_parquet, "arrow": read_arrow, "npz": read_npz}[kind](source)
    if kind == "xlsx":
        from pp_scope.io.xlsx import read_xlsx as read
    elif kind == "mbox":
        from pp_scope.io.documents import read_mbox as read
    else:
        source = replace(source, options=replace(source.options, format=kind, encoding=choose_encoding(source)))
        kind = kind or _text_format(source)
        read = {"json": read_json, "jsonl": read_json, "svmlight": read_svmlight}.get(kind, read_delimited)
    return kind, read(source)


def _text_format(source: Source) -> str:
    first = next((line.strip() for line in read_lines(source) if line.strip() and line[0] != "#"), "")
    if re.match(r'\{\s*("|$)|\[\s*(\{|\]?$)', first):
        return "jsonl"
    return "svmlight" if re.match(rf"[^\s,;]+\s+(qid:\S+\s+)?{PAIR.pattern}(\s|$)", first) else "csv"
