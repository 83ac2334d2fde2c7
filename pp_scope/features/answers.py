"""The class that a language model's answer names, and the class that a column of scores is named for."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import Integers, Labels
from pp_scope.features.labels import MAX_CLASSES
from pp_scope.spellings import Classes, Note, is_missing, loose, name_some, one_label, usual, written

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
_LIST_THEM = "list the classes with `classes` or, in Python, as the categories of a pandas Categorical"


def answer_positions(answers: Sequence[Hashable], classes: Labels, name: str, rows: Alignment) -> Integers:
    """Each answer's class, or −1. It may follow words such as "Answer:", or be the one class that a sentence names."""
    known, forms = Classes(classes), [loose(label) for label in classes.tolist()]
    words = [re.compile(rf"(?<![\w-]){re.escape(form)}(?![\w-])") for form in forms]
    found, sentences, ignored = {}, Counter[Hashable](), Counter[Hashable]()
    for answer, count in Counter(answers).items():
        if (position := known.find(answer)) is None and (position := known.find(_bare(answer))) is None:
            text = loose(answer)
            named = [at for at, form in enumerate(forms) if len(form) > 2 and form in text and words[at].search(text)]
            if len(named) == 1 and text.count(" ") - forms[named[0]].count(" ") > 1 and not _DENIAL.search(text):
                position, sentences[answer] = named[0], count
            elif text:
                ignored[answer] = count
        found[answer] = -1 if position is None else position
    for some, what in ((sentences, "are read as the one class they name"), (ignored, "are no class, and were ignored")):
        if some:
            rows.note(f"{some.total()} answers in `{name}` {what}: {name_some(some)}")
    return np.array([found[answer] for answer in answers], np.intp)


def distinct_classes(answers: Iterable[Hashable], name: str, note: Note | None = None) -> Labels:
    """One class for each loose form, written as it most often is, and if possible with nothing around it.

    With a ``note`` to take any doubts, these are free answers. Without, they list the classes, and hid and hId are two.
    """
    counts, classes, sizes = Counter(answers), dict[str, Hashable](), Counter[str]()
    for answer in sorted(counts, key=lambda answer: (loose(answer) != str(answer).casefold(), -counts[answer])):
        label = _bare(one_label(answer, f"`{name}`")) if note else answer
        classes.setdefault(key := loose(label) if note else usual(label), label)
        sizes[key] += counts[answer]
    classes = {key: written(label) if isinstance(label, str) else label for key, label in classes.items() if key}
    if note and len(classes) > FEW_CLASSES and 2 * sum(sizes[key] <= 2 for key in classes) > len(classes):
        found = f"{len(classes):,} different answers in {sizes.total():,} rows"
        raise InputError(f"`{name}` has {found}, which look like ids or free text; {_LIST_THEM}")
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"with no training data the classes are those in `{name}`, which has {len(classes)}; "
            f"there must be 2 to {MAX_CLASSES}: {_LIST_THEM}"
        )
    if note and (wrapped := [answer for answer in counts if _bare(answer) is not answer]):
        note(f"answers in `{name}` such as {name_some(wrapped, 1)} are read without their first words; {_LIST_THEM}")
    if note and (odd := _unlike_classes(list(classes))):
        note(f"every answer in `{name}` is taken for a class, even {name_some(map(classes.get, odd))}; {_LIST_THEM}")
    names = pd.Index(list(classes.values()))
    return names.sort_values(key=(lambda index: index.map(str)) if names.dtype == object else None).to_numpy()


def classes_in_names(names: Sequence[Hashable], classes: Labels) -> dict[tuple[str, str], dict[int, list[int]]]:
    """For the words before and after a class in a column's name, as in prob_billing: each class's columns."""
    known, found = Classes(classes), defaultdict[tuple[str, str], dict[int, list[int]]](dict)
    for column, name in enumerate(names):
        if (position := known.find(name)) is not None:
            found["", ""].setdefault(position, []).append(column)
            continue
        text = str(name)[:100]
        edges = {edge.start() for edge in re.finditer(r"^|$|(?<=[\W_])|(?=[\W_])|(?<=[a-z])(?=[A-Z\d])", text)}
        for start, end in combinations(sorted(edges), 2):
            part = text[start:end]
            if part == part.strip(" .,:;*[]'\"") and (position := known.find(part)) is not None:
                found[text[:start], text[end:]].setdefault(position, []).append(column)
    return found


def _bare(answer: Hashable) -> Hashable:
    match = isinstance(answer, str) and _INTRODUCED.fullmatch(answer[:500])
    return match[1].strip(" \"'*:.") if match else answer


def _unlike_classes(forms: list[str]) -> list[str]:
    """Words for a gap, sentences, and answers that end in another or hold one among several more words."""
    sentence = np.median([form.count(" ") for form in forms]) + SENTENCE_WORDS

    def holds(form: str, other: str) -> bool:
        is_longer = form.count(" ") > other.count(" ") + 1
        return form.endswith(f": {other}") or (is_longer and f" {other} " in f" {form} ")

    return [
        form
        for form in forms
        if is_missing(form)
        or form.count(" ") >= sentence
        or re.match(r"(i|it|this|that|the \w+) (is|am|think|would|seems|looks)\b", form)
        or any(holds(form, other) for other in forms)
    ]
