"""What a user can say about a file when detection is not enough."""

from __future__ import annotations

from dataclasses import dataclass

FORMATS = ("csv", "tsv", "jsonl", "json", "parquet", "arrow", "npz", "xlsx", "svmlight", "mbox")
#: These say which columns are numbers, so their text was meant as text.
TYPED_FORMATS = ("parquet", "arrow", "npz")
SUFFIXES = {f".{name}": name for name in FORMATS}
SUFFIXES |= {".tab": "tsv", ".ndjson": "jsonl", ".svm": "svmlight", ".libsvm": "svmlight", ".eml": "mbox"}
SUFFIXES |= {".feather": "arrow", ".ipc": "arrow"}
#: How each message of an mbox file starts: a line with a sender or a date, and then a header.
MBOX = rb"From (\S+@\S+ |[^\r\n]*\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )[^\r\n]*\d:\d\d[^\r\n]*(\r\n?|\n)[\w-]+:"
MAX_FOOTER_ROWS = 10
DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True)
class ReadOptions:
    """Each field matches the command-line flag of the same name; ``None`` means detect it."""

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    no_quotes: bool = False
    exact_labels: bool | None = None
    footer_rows: int | None = None
    backslash_quotes: bool = False
