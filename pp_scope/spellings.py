"""When two spellings are one label, and when a cell has none. Labels, tags and scope ids are all read through here.

There are three degrees of sameness. Cells with one `spelling` are one label for sure: they differ in the spaces
around them, in characters that do not show, or as 7 and 7.0 do. Cells with one `loose` form are one label unless the
classes tell them apart. A `Classes.near_miss` is never matched, only pointed out.
"""

from __future__ import annotations

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from contextlib import suppress
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from itertools import chain
from os.path import commonprefix
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_scalar

from pp_scope.errors import InputError

#: Stands for a gap among numbers and dates. Among labels it may be a class, as NA is for North America.
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", "-", "–", "—", "\\n"})
TAGS_ADVICE = "a row has one class; for several tags on a row, use TagClassifier or `pp-scope fit --tags`"

#: What only a spreadsheet, a database or pandas writes, and only for a gap.
_GAP = re.compile(
    r"#(N/A|NA|NV|N/D|N/B|Н/Д|DIV/0!|(VALUE|WERT|VALEUR|¡?VALOR|¡?REF|NUM|NULL|SPILL|CALC|ERROR)!|NAME\?)|<NA>|NaN|NaT|\\N"
)
#: Characters that do not show, the zeros that pad a field of fixed width, and a terminal's codes for colours.
_UNSEEN = re.compile(r"[\0\u00ad\u200b\u200e\u200f\u202a-\u202c\u2060\ufeff]|\x1b\[[\d;]*m")
_QUOTES = " \"'`“”‘’"
_AROUND = _QUOTES + "*.,!:;。[]"  # what a language model puts around an answer
_BETWEEN = re.compile(r"(?<=[^\W_])[\s_–-]+(?=[^\W_])")
_QUOTED = r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\""
_BRACKETED = re.compile(r"^\s*[\[{]([^\[\]{}]*)[\]}]\s*$")
_COUNTED = re.compile(r"(?i)[+-]?(0|[1-9]\d*)|true|false")
_DIGIT = re.compile(r"\d")
_TRUTHS = {"true": "1", "false": "0", "1": "true", "0": "false"}
_SEPARATORS = ";|,"

Note = Callable[[str], object]


def listed(cell: object) -> list[Any] | None:
    """The items of a list or a set, also as JSON, Python, NumPy, Spark or PostgreSQL writes one. Otherwise None."""
    if isinstance(cell, list | tuple | Set | np.ndarray):
        return cell.ravel().tolist() if isinstance(cell, np.ndarray) else list(cell)
    if not isinstance(cell, str) or (text := cell.strip())[:1] + text[-1:] not in ("[]", "{}", "()"):
        return None
    with suppress(ValueError, RecursionError):
        return list(items) if isinstance(items := json.loads(text), list) or not items else None
    if re.fullmatch(rf"(({_QUOTED})[\s,]*)+", inner := text[1:-1].strip()):
        return [re.sub(r"\\(.)", r"\1", item[1:-1]) for item in re.findall(_QUOTED, inner)]
    if text[0] != "(" and "," in inner and not re.search(r"[\[\]{}]", inner):
        return [item.strip(" \"'") for item in inner.split(",")]
    return None


def written(cell: object) -> str:
    """A cell as tidy text, which is empty if it holds no label. A list of one label is that label."""
    if (items := listed(cell)) is not None and len(items) < 2:
        return written(items[0]) if items else ""
    if is_scalar(cell) and pd.isna(cell):
        return ""
    if isinstance(cell, datetime | np.datetime64):
        return str(pd.Timestamp(cell)).removesuffix(" 00:00:00")
    if isinstance(cell, float | np.floating) and cell.is_integer():
        cell = int(cell)
    text = tidy(cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell))
    return "" if _GAP.fullmatch(text) else text


def tidy(text: str) -> str:
    """Without spaces around it or characters that do not show, and with accents in one Unicode form."""
    return unicodedata.normalize("NFC", _UNSEEN.sub("", text).strip())


def whole(text: str) -> str:
    """7.0 is 7, as a tool writes it once the column has a gap. 007 and 1.10 are ids of their own."""
    return re.sub(r"^(-?(?:0|[1-9][0-9]*))\.0+$", r"\1", text)


def spelling(cell: object) -> str:
    """The same for cells that are surely one label or scope, and empty for a cell that has none."""
    return whole(written(cell))


def loose(cell: object) -> str:
    """The same for labels that differ only in case, width, spacing, or the punctuation around them."""
    return _stripped(cell, _AROUND).casefold()


def usual(cell: object) -> str:
    """Like `loose`, but only for what people vary without meaning to: so not for a and A, hId, or A and A*."""
    text = _stripped(cell, _QUOTES)
    text = text.removesuffix(".") or text
    words = re.findall(r"[^\W\d_]+", text)
    ordinary = all(word in (word.lower(), word.upper(), word.capitalize()) for word in words)
    return text.casefold() if ordinary and len("".join(words)) > 1 else text


def is_missing(text: str) -> bool:
    """Whether this is a word for a gap, such as NA or null, or a spreadsheet's error."""
    return text.strip().casefold() in MISSING or bool(_GAP.fullmatch(text.strip()))


def in_order(labels: Iterable[Any]) -> list[Any]:
    """Sorted, with any numbers before the words."""
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def some(names: Iterable[str], most: int = 5) -> str:
    """The first few distinct names, for a message."""
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + ", ..." * (len(distinct) > most)


def name_some(values: Iterable[object], most: int = 5) -> str:
    """`some` values, quoted."""
    return some((repr(str(value)[:40]) for value in values), most)


def suggest(name: object, names: Iterable[object], kind: str) -> str:
    """The nearest of the names, or else some of them, to end a message with."""
    forms = {loose(each): each for each in names}
    near = get_close_matches(key := loose(name), forms, 1, 0.7) or [form for form in forms if key and key in form]
    return f"did you mean {name_some([forms[near[0]]])}?" if near else f"{kind} are {name_some(forms.values(), 12)}"


class Classes:
    """Finds the class that a label stands for. A loose form that two classes share stands for neither."""

    def __init__(self, classes: Iterable[Any]) -> None:
        self.names = classes.tolist() if isinstance(classes, np.ndarray) else list(classes)
        self._exact = {name: position for position, name in enumerate(self.names)}

    @cached_property
    def _forms(self) -> list[tuple[Any, dict[str, int]]]:
        forms = []
        for form in (str, spelling, loose):
            counts = Counter(keys := list(map(form, self.names)))
            forms.append((form, known := {key: position for position, key in enumerate(keys) if counts[key] == 1}))
        if known.keys() in ({"true", "false"}, {"0", "1"}):
            known |= {_TRUTHS[word]: position for word, position in known.items()}
        return forms

    def find(self, label: object) -> int | None:
        """The position of the label's class, or None."""
        with suppress(KeyError, TypeError):
            return self._exact[label]
        if not isinstance(label, str) and not written(label):
            return None
        return next((known[key] for form, known in self._forms if (key := form(label)) and key in known), None)

    def is_no_label(self, cell: object) -> bool:
        """Whether the cell is empty, or holds a word for a gap that is not also a class."""
        return is_missing(written(cell)) and self.find(cell) is None

    def near_miss(self, label: object) -> Any | None:
        """The class that a label spells loosely or with one slip, as "biling" does; or None, if it may be new."""
        key = loose(label)
        return next((name for name in self.names if key == loose(name) or _is_slip(key, loose(name))), None)

    def require(self, label: object, source: str) -> Any:
        """The label's class, or an error that begins with ``source``."""
        if (position := self.find(label)) is not None:
            return self.names[position]
        hint = suggest(label, self.names, "the classes")
        raise InputError(f"{source}: {str(label)[:40]!r} is not one of the model's classes; {hint}")


def one_label(cell: object, where: str) -> Any:
    """A cell's one label, out of its list if it is in one. An empty list gives "", and a longer one is refused."""
    if (items := listed(cell)) is None:
        return cell
    if len(labels := {spelling(item): item for item in items if written(item)}) > 1:
        raise InputError(f"{where} holds lists of labels, such as {str(cell)[:60]}, but {TAGS_ADVICE}")
    return next(iter(labels.values()), "")


def class_of_each(labels: Iterable[Hashable], where: str, note: Note, exact: bool | None = None) -> dict[Any, Any]:
    """For each distinct training label, its class as it is most often written, or None if it is no label.

    By default, spellings are merged where people vary them freely, as in billing and Billing, and kept apart where the
    difference may be meant, as in hid and hId. ``note`` is told of both. If ``exact`` is true, only a `spelling` merges
    labels; if it is false, a `loose` form does, and words such as NA are no label.
    """
    counts = Counter(labels)
    names = set(map(spelling, counts))
    gaps = set(filter(is_missing, names))
    # Beside only one other label, such a word has to be a class. Beside 0 and 1, NA is how R writes a gap.
    is_doubtful = exact is None and len(set(map(str.casefold, names - gaps))) > 1
    if exact is not False and not (is_doubtful and all(map(_COUNTED.fullmatch, names - gaps))):
        if is_doubtful and (words := sorted(gaps - {"", "-"})):
            note(f"{where}: {name_some(words)} is taken for a class; `exact_labels=False` makes it no label")
        gaps = {""}
    present = [label for label in counts if spelling(label) not in gaps]
    groups, classes = _grouped(present, spelling if exact else usual if exact is None else loose), dict.fromkeys(counts)
    for group in groups:
        best = min(group, key=lambda label: (_is_untidy(label), -counts[label], not str(label).islower()))
        classes |= dict.fromkeys(group, best)
    if exact is None:
        if merged := _differing(groups):
            note(f"{where}: these spellings are taken for one label: {merged}; `exact_labels=True` keeps them apart")
        if apart := _differing(_grouped(map(classes.get, present), loose)):
            note(f"{where}: these look alike, but are kept apart: {apart}; `exact_labels=False` makes them one")
    return classes


def training_classes(cells: Sequence[Hashable], where: str, note: Note, exact: bool | None = None) -> list[Any]:
    """Each row's class by `class_of_each`, or None. Unless ``exact``, lists of several labels are refused.

    A label such as "billing; login" is such a list if its parts are labels too.
    """
    labels = cells if exact else list(map({cell: one_label(cell, where) for cell in dict.fromkeys(cells)}.get, cells))
    classes = class_of_each(labels, where, note, exact)
    names = {} if exact else {loose(name): written(name) for name in classes.values()}
    for name in names.values():
        parts = set(map(loose, re.split(f"[{_SEPARATORS}]", name))) - {""}
        if len(parts) > 1 and parts <= names.keys():
            advice = f"{TAGS_ADVICE}; `exact_labels=True` makes a class of each list"
            raise InputError(f"{where} holds lists of labels, such as {name[:60]!r}, but {advice}")
    return list(map(classes.get, labels))


def lookalike_scopes(names: Iterable[str]) -> str:
    """A warning if some of these scopes differ only loosely, or "". Ids are never merged, since case may matter."""
    alike = _differing(_grouped(names, loose))
    return alike and f"these scopes look alike, but are kept apart: {alike}; spell them alike if they are one"


def read_tags(*columns: Iterable[object], where: str, note: Note, exact: bool | None = None) -> list[list[Any] | None]:
    """Each row's distinct tags, sorted; or None where all its cells are missing. An empty list is a row with no tag.

    A cell is a `listed` one, or a text such as "billing; login", cut at the first of ; | and , that any cell has.
    Several ``columns`` are read together, as an export has one for each tag. Tags are spelled as `class_of_each` says.
    """
    rows = list(zip(*columns, strict=True))
    texts = "".join(cell for cell in chain(*rows) if isinstance(cell, str) and listed(cell) is None)
    separator = next(filter(texts.count, _SEPARATORS), ";")

    def tags(cell: object) -> list[Any]:
        if (items := listed(cell)) is None:
            items = _BRACKETED.sub(r"\1", cell).split(separator) if isinstance(cell, str) else [cell]
        if not all(map(is_scalar, items)):
            raise InputError(f"{where}: a tag must be a word or a number, but a row holds {cell!s:.60}")
        return [tidy(item) if isinstance(item, str) else item for item in filter(written, items)]

    found = [list(chain(*map(tags, row))) for row in rows]
    classes = class_of_each(chain(*found), where, note, exact)
    own = (in_order(set(map(classes.get, row)) - {None}) for row in found)
    return [
        kept if kept or any(listed(cell) is not None for cell in row) else None
        for kept, row in zip(own, rows, strict=True)
    ]


def _stripped(cell: object, around: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", written(cell)).split())
    if not re.fullmatch(r"\.\d+", text):
        text = text.strip(around) or text
    if re.fullmatch(r"[+-]?\d(\.\d+e\+\d\d|\d*,00?)|\+\d+(\.0+)?", text):  # as NumPy, German Excel and svmlight write
        text = str(float(text.replace(",", ".")))
    return _BETWEEN.sub(" ", whole(text))


def _is_untidy(label: object) -> bool:
    return str(label) != unicodedata.normalize("NFKC", spelling(label)).strip(_AROUND)


def _is_slip(one: str, other: str) -> bool:
    """One letter more, less or changed, or two swapped, in a word too long for that to make another word."""
    short, long = sorted((one, other), key=len)
    at = len(commonprefix([short, long]))  # noqa: RUF071
    start, letter, rest = long[:at], long[at : at + 1], long[at + 1 :]
    dropped, swapped, changed = start + rest, start + rest[:1] + letter + rest[1:], start + short[at : at + 1] + rest
    word = len(start.rpartition(" ")[2] + letter + rest.partition(" ")[0])
    is_meant = _DIGIT.findall(short) != _DIGIT.findall(long) or long == "a" + short  # tier 2 and atypical
    return not is_meant and (word >= 4 if short in (dropped, swapped) else word >= 6 and short == changed)


def _grouped(labels: Iterable[Any], form: Callable[[Any], str]) -> Iterable[list[Any]]:
    groups = defaultdict(list)
    for label in labels:
        groups[form(label)].append(label)
    return groups.values()


def _differing(groups: Iterable[list[Any]]) -> str:
    spelled = (dict.fromkeys(map(spelling, group)) for group in groups)
    return some(" and ".join(repr(name[:40]) for name in names) for names in spelled if len(names) > 1)
