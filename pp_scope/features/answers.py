"""The class that a language model's answer names, and the class that a column of scores is named for."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import combinations
from statistics import median, median_high
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import Integers, Labels
from pp_scope.features.labels import MAX_CLASSES
from pp_scope.spellings import Classes, Note, in_order, is_missing, loose, name_some, one_label, usual, written

#: More classes than this are free text, if most of them were the answer only once.
FEW_CLASSES = 20
#: An answer with this many more words than most classes have is likely a sentence.
SENTENCE_WORDS = 3

_INTRODUCED = re.compile(
    r"\W*(?:(?:the|my|final|predicted) )*(?:answer|label|class|category|classification|prediction|output)"
    r"(?: is\b|[\"'* ]*[:=])\W*?([^\n{}]+?)[\s}]*",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"\b(no|not|non|none|never|neither|nor|cannot|unable|unsure|whether|or|than|sorry)\b|n['’]t\b|\?")
_SENTENCE = re.compile(r"^(i|it|this|that|the \w+) (is|am|think|would|seems|looks)\b|: ", re.IGNORECASE)
#: Where a word in a column's name may begin or end.
_EDGE = re.compile(r"^|$|(?<=[\W_])|(?=[\W_])|(?<=[a-z])(?=[A-Z\d])")
_LIST_THEM = "list the classes with `classes` or, in Python, as the categories of a pandas Categorical"


def answer_positions(answers: Sequence[Hashable], classes: Labels, name: str, rows: Alignment) -> Integers:
    """Each answer's class, or −1. It may follow words such as "Answer:", or be the one class that a sentence names."""
    known, forms = Classes(classes), (re.escape(form) for form in map(loose, classes) if len(form) > 2)
    words = re.compile(rf"(?<![\w-])({'|'.join(sorted(forms, reverse=True))})(?![\w-])")
    found, sentences, ignored = {}, Counter[Hashable](), Counter[Hashable]()
    for answer, count in Counter(answers).items():
        if (position := known.find(answer)) is None:
            position = known.find(_bare(answer))
        if position is None and (text := loose(answer)):
            if (
                len(named := set(words.findall(text))) == 1
                and words.sub("", text).split()[1:]
                and not _DENIAL.search(text)
            ):
                position = known.find(*named)
            (ignored if position is None else sentences)[answer] = count
        found[answer] = -1 if position is None else position
    for some, what in ((sentences, "are read as the one class they name"), (ignored, "are no class, and were ignored")):
        if some:
            rows.note(f"{some.total()} answers in `{name}` {what}: {name_some(some)}")
    return np.fromiter(map(found.get, answers), np.intp)


def distinct_classes(listed: Iterable[Hashable], name: str, form: Callable[[Any], str] = usual) -> Labels:
    """The sorted classes of a model with no training data. Of labels that have one ``form``, the first counts."""
    classes: dict[str, Hashable] = {}
    for label in filter(form, listed):
        classes.setdefault(form(label), written(label) if isinstance(label, str) else label)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"with no training data the classes are those in `{name}`, which has {len(classes)}; "
            f"there must be 2 to {MAX_CLASSES}: {_LIST_THEM}"
        )
    return pd.Index(in_order(classes.values())).to_numpy()


def answered_classes(answers: Iterable[Hashable], name: str, note: Note) -> Labels:
    """One class for each loose form of free answers, written as it most often is, if possible with nothing around."""
    counts, sizes = Counter[Hashable](), Counter[str]()
    for answer, count in Counter(answers).items():
        if form := loose(label := _bare(one_label(answer, f"`{name}`"))):
            counts[label] += count
            sizes[form] += count
    if len(sizes) > FEW_CLASSES and median_high(sizes.values()) <= 2:
        raise InputError(
            f"`{name}` has {len(sizes):,} different answers, which look like ids or free text; {_LIST_THEM}"
        )
    best_first = sorted(counts, key=lambda label: (loose(label) != str(label).casefold(), -counts[label]))
    classes = distinct_classes(best_first, name, loose)
    long = median(form.count(" ") for form in sizes) + SENTENCE_WORDS

    def is_odd(label: str) -> bool:
        """A word for a gap, or a sentence. Two words before another class, as in "looks like billing", make one."""
        ending = " ".join(loose(label).split()[2:])
        return bool(is_missing(label) or label.count(" ") >= long or ending in sizes or _SENTENCE.search(label))

    if odd := list(filter(is_odd, map(str, classes))):
        note(f"every answer in `{name}` is taken for a class, even {name_some(odd)}; {_LIST_THEM}")
    return classes


def classes_in_names(names: Sequence[Hashable], classes: Labels) -> dict[tuple[str, str], list[tuple[int, int]]]:
    """For the words before and after a class in a column's name, as in prob_billing: pairs of class and column."""
    known, found = Classes(classes), defaultdict(list)
    for column, name in enumerate(names):
        if (position := known.find(name)) is not None:
            found["", ""].append((position, column))
            continue
        text = f"{name!s:.100}"
        for start, end in combinations([edge.start() for edge in _EDGE.finditer(text)], 2):
            part = text[start:end]
            if part == part.strip(" .,:;*[]'\"") and (position := known.find(part)) is not None:
                found[text[:start], text[end:]].append((position, column))
    return found


def _bare(answer: Hashable) -> Hashable:
    match = isinstance(answer, str) and _INTRODUCED.fullmatch(answer[:500])
    return match[1].strip(" \"'*:.") if match else answer
