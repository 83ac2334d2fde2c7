"""The class that an answer names, however loosely it is written."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.inputs import as_text
from pp_scope.features.kinds import Integers, Labels
from pp_scope.features.labels import MAX_CLASSES, is_blank, name_some
from pp_scope.io.cells import scope_key

#: What a language model puts around an answer, and between its words.
_AROUND = " \t\r\n\u00a0\"'`“”‘’*.,!:;。[]"
_BETWEEN = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")


def _spelling(answer: object) -> str:
    """The same for answers that differ only in case, spacing, quotes or a full stop; and for 7 and 7.0."""
    return _BETWEEN.sub(" ", scope_key(as_text(answer).strip(_AROUND)).casefold())


def answer_positions(answers: Sequence[Hashable], classes: Labels, name: str, rows: Alignment) -> Integers:
    """Each answer's class, or −1. A spelling that two classes share stands for neither."""
    exact = {label: position for position, label in enumerate(classes.tolist())}
    exact |= {as_text(label): position for label, position in exact.items() if as_text(label) not in exact}
    spellings = [_spelling(label) for label in classes.tolist()]
    loose = {spelling: position for position, spelling in enumerate(spellings) if spellings.count(spelling) == 1}
    found = {
        answer: -1 if is_blank(answer) else exact.get(answer, loose.get(_spelling(answer), -1))
        for answer in dict.fromkeys(answers)
    }
    if strangers := [answer for answer in answers if found[answer] < 0 and not is_blank(answer)]:
        rows.note(f"{len(strangers)} answers in `{name}` are no class, and were ignored: {name_some(strangers)}")
    return np.array([found[answer] for answer in answers], np.intp)


def distinct_classes(answers: Iterable[Hashable], name: str) -> Labels:
    """One class for each spelling, written as it most often is, and if possible with nothing around it."""
    classes: dict[str, Hashable] = {}
    counts = Counter(answer for answer in answers if not is_blank(answer))
    for answer in sorted(counts, key=lambda answer: (str(answer) != str(answer).strip(_AROUND), -counts[answer])):
        classes.setdefault(_spelling(answer), answer.strip() if isinstance(answer, str) else answer)
    classes.pop("", None)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"with no training data the classes are those in `{name}`, which has {len(classes)}; "
            f"there must be 2 to {MAX_CLASSES}"
        )
    found = pd.Index(list(classes.values()))
    return found.sort_values(key=(lambda index: index.map(str)) if found.dtype == object else None).to_numpy()
