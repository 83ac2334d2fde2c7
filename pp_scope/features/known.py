"""Known labels: which rows have them, and which of those outside the classes become classes themselves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import KnownLabels, Labels
from pp_scope.features.labels import cells
from pp_scope.spellings import Classes, Note, class_of_each, name_some, one_label, written

MOST_NEW_CLASSES = 100
#: More new labels than this, none of which comes twice, are ids or notes.
_MOST_ONE_OFFS = 20


class Known(NamedTuple):
    """One scope's known labels: its ``new`` classes, each row's class position, and the labels that are no class."""

    new: list[Any]
    positions: dict[int, int]
    strangers: dict[int, str]

    @classmethod
    def of(cls, labels: Mapping[int, Any], classes: Labels, allowed: Sequence[Any]) -> Known:
        """The scope gets those of the ``allowed`` new classes that its own labels name."""
        old, further = Classes(classes), Classes(allowed)
        found = {label: old.find(label) for label in dict.fromkeys(labels.values())}
        named = {label: further.find(label) for label, position in found.items() if position is None}
        own = sorted(set(named.values()) - {None})  # type: ignore[type-var]
        found |= {label: len(classes) + own.index(place) for label, place in named.items() if place is not None}
        return cls(
            [allowed[place] for place in own if place is not None],
            {row: position for row, label in labels.items() if (position := found[label]) is not None},
            {row: written(label) for row, label in labels.items() if found[label] is None},
        )


def known_by_row(known_labels: KnownLabels | None, classes: Labels, rows: Alignment) -> dict[int, Any]:
    """{row position: label}, without the blank ones."""
    if known_labels is None:
        return {}
    if not isinstance(known_labels, Mapping):
        known_labels = dict(enumerate(cells(rows.align(known_labels, "known_labels", sparse=True), "known_labels")))
    elif known_labels and not rows.is_numbered:
        rows.note(
            "the keys of known_labels are taken as positions, but the index of their rows is not 0, 1, 2...; "
            "pass a Series to match labels to rows by index"
        )
    names, labels = Classes(classes), {}
    for row, label in known_labels.items():
        if row not in range(rows.n_rows):
            advice = "" if rows.is_numbered else "; pass a Series to match labels to rows by index"
            raise InputError(f"known_labels names row {row!r}, but X has the rows 0 to {rows.n_rows - 1}{advice}")
        if (position := names.find(label)) is not None:
            labels[int(row)] = names.names[position]
        elif not names.is_no_label(label := one_label(label, "known_labels")):
            labels[int(row)] = label
    return labels


def note_strangers(labels: Iterable[Any], classes: Labels, note: Note) -> None:
    """Say which labels are no class, where they cannot become one."""
    names = Classes(classes)
    if strangers := [label for label in labels if names.find(label) is None]:
        note(
            f"{len(strangers)} known labels are not among the model's classes, and were ignored: "
            f"{name_some(strangers)}; `new_classes=True` learns them"
        )


def new_classes_among(labels: Iterable[Any], classes: Iterable[Any], note: Note) -> list[Any]:
    """The classes that these labels add, sorted. A near miss of a class, or of a commoner new label, adds none."""
    old = Classes(classes)
    given = Counter(labels)
    strangers = [label for label, count in given.items() if old.find(label) is None for _ in range(count)]
    spelled = class_of_each(strangers, "known labels", note, exact=False)
    counts = Counter(name for label in strangers if (name := spelled[label]) is not None)
    if len(counts) > MOST_NEW_CLASSES or len(counts) == counts.total() > _MOST_ONE_OFFS:
        raise InputError(
            f"the known labels name {len(counts):,} new classes in {counts.total():,} rows ({name_some(counts)}), "
            f"as ids or notes would; check the column. At most {MOST_NEW_CLASSES} can be added: for more, fit again"
        )
    new: list[Any] = []
    for name, count in counts.most_common():
        meant = Classes([*old.names, *(other for other in new if counts[other] > count)]).near_miss(name)
        if meant is None:
            new.append(name)
        else:
            note(
                f"{count} known label(s) {written(name)!r} look like a slip for {str(meant)!r}, and were ignored; "
                "mend the spelling, or give a new class a more distinct name"
            )
    whole = [int(name) if isinstance(name, float) and name.is_integer() else name for name in new]
    return sorted(whole, key=lambda name: (isinstance(name, str), name))


def with_new(classes: Labels, new: Sequence[Any]) -> Labels:
    """The classes, then the new ones. None changes its type to suit the others."""
    if not len(new):
        return classes
    joined = [*classes.tolist(), *new]
    return np.array(joined, object if classes.dtype == object or len(set(map(type, joined))) > 1 else None)
