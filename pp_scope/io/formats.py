"""Which reader a file gets. Each is imported when it is needed, so that reading a CSV file stays light."""

from __future__ import annotations

import re
from typing import NamedTuple

from pp_scope.errors import InputError
from pp_scope.io import svmlight
from pp_scope.io.cells import Grid
from pp_scope.io.delimited import read_delimited
from pp_scope.io.encoding import choose_encoding, read_lines
from pp_scope.io.json_records import read_json
from pp_scope.io.options import MBOX, SUFFIXES
from pp_scope.io.source import Source

_SIGNATURES = {
    rb"PAR1.*\x15": "parquet",
    rb"PK\x03\x04.*(\[Content_Types\]|xl/|docProps/|_rels/)": "xlsx",
    MBOX: "mbox",
}
_NOT_TABLES = {
    rb"PK\x03\x04": "a zip archive or a model, not a table; unpack an archive first",
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file; save it as xlsx or CSV",
    rb"(?=.*\0).{257}ustar": "a tar archive; unpack it and give the folder",
}


class Contents(NamedTuple):
    format: str
    grid: Grid
    separator: str | None = None


def read_file(source: Source) -> Contents:
    def matching(signatures: dict[bytes, str]) -> str | None:
        return next((what for start, what in signatures.items() if re.match(start, source.start(512), re.S)), None)

    kind = source.options.format or matching(_SIGNATURES)
    if not kind and (what := matching(_NOT_TABLES)) and not (source.suffix == ".xlsx" and "zip" in what):
        raise InputError(f"{source.name} is {what}")
    kind = kind or SUFFIXES.get(source.suffix)
    if kind == "parquet":
        from pp_scope.io.parquet import read_parquet

        return Contents(kind, read_parquet(source))
    if kind == "xlsx":
        from pp_scope.io.xlsx import read_xlsx

        return Contents(kind, read_xlsx(source))
    if kind == "mbox":
        from pp_scope.io.documents import MAIL_COLUMNS, read_mail

        return Contents(kind, (MAIL_COLUMNS, enumerate(read_mail(source), 1)))
    encoding = choose_encoding(source)
    kind = kind or _text_format(source, encoding)
    if kind in ("jsonl", "json"):
        return Contents(kind, read_json(source, encoding))
    if kind == "svmlight":
        return Contents(kind, (svmlight.COLUMNS, svmlight.read_svmlight(read_lines(source, encoding), source.name)))
    return Contents(kind, *read_delimited(read_lines(source, encoding), source, "\t" if kind == "tsv" else ","))


def _text_format(source: Source, encoding: str) -> str:
    first = next((line.strip() for line in read_lines(source, encoding) if line.strip() and line[0] != "#"), "")
    if re.match(r'\{\s*("|$)|\[\s*(\{|\]?$)', first):
        return "jsonl"
    return "svmlight" if re.match(rf"[^\s,;]+\s+(qid:\S+\s+)?{svmlight.PAIR.pattern}(\s|$)", first) else "csv"
