"""A flat model from the classes' names alone: each row's likeness to each name."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.features.alignment import as_inputs
from pp_scope.features.blocks import FeatureMap, FeatureRows, Weighting
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.kinds import Labels
from pp_scope.features.labels import encode_labels
from pp_scope.features.schema import Schema
from pp_scope.features.vectors import unit_rows
from pp_scope.learning.flat import Flat, Linear
from pp_scope.learning.model import Model
from pp_scope.learning.plan import Rehearsals
from pp_scope.network import Floats
from pp_scope.spellings import loose, written
from pp_scope.target import Target

#: The names; or for each, a description or a few examples.
Names: TypeAlias = Iterable[Hashable] | Mapping[Hashable, str | Iterable[str] | None]

#: Logits for each unit of an embedding's cosine with a name.
_SHARPNESS = 20.0
#: The factor on the usual strength. By then the rows have informed each other once already.
_BOOST = 0.3


def fit_names(names: Names, embeddings: EmbeddingSource | None) -> Model:
    """A class stands for the mean of its name and of whatever else is said of it."""
    said = _texts_by_class(names)
    if embeddings is None:
        raise InputError(
            "names alone need an embedding model to say what they mean: pass `embeddings='Xenova/all-MiniLM-L6-v2'`"
        )
    classes: Labels = encode_labels(np.array([*said, *said], object if len(set(map(type, said))) > 1 else None))[0]

    def read(spell: Callable[[Any], str]) -> tuple[Schema, FeatureRows, Floats]:
        """The rows of all the texts, and each class's weights on them. A name with no letter is only a code."""
        listed = []
        for name in classes.tolist():
            is_said = not said[name] or any(map(str.isalpha, spell(name)))
            listed.append([spell(name)] * is_said + said[name])
        inputs = as_inputs(list(chain(*listed)))
        schema = Schema.learn(inputs, embeddings=embeddings)
        return schema, schema.read(inputs), np.eye(len(listed)).repeat(list(map(len, listed)), axis=1)

    try:
        schema, rows, shares = read(_as_words)
    except LookupError:  # A function that only looks texts up knows the names as they were given.
        schema, rows, shares = read(str)
    words, meaning = rows.blocks.values()
    vectors = unit_rows(shares @ meaning.values)
    if len(twins := np.argwhere(np.triu(vectors @ vectors.T, 1) > 1 - 1e-6)):
        first, second = map(str, classes[twins[0]])
        raise InputError(f"the embedding model cannot tell {first!r} from {second!r}; give each a description")

    weights = _SHARPNESS * (vectors - vectors.mean(axis=0)).T.astype(np.float64)
    part = Weighting(list(rows.blocks)[-1], meaning.names, np.ones(len(weights)))
    used = tuple(" ".join(sorted(words.names[held > 0])) for held in shares @ words.values)
    flat = Flat(Linear(FeatureMap((part,)), weights, np.zeros(len(classes))), np.zeros(len(weights), int), names=used)
    told = "The model was made from names alone, so it cannot know its error: label some random rows to measure it."
    validation = {
        "held_out": None,
        "scopes": 0,
        "rows": 0,
        "flat_error": None,
        "adapted_error": None,
        "summary": [told],
    }
    return Model(schema, Target(classes), flat, rehearsals=Rehearsals.untried((_BOOST, 0, 0)), validation=validation)


def _as_words(name: object) -> str:
    """card_arrival and CardArrival, as a person would write them."""
    return re.sub(r"_+|(?<=[a-z]{2})(?=[A-Z][a-z])", " ", written(name)).strip() or written(name)


def _texts_by_class(names: Names) -> dict[Any, list[str]]:
    if isinstance(names, str | bytes | pd.DataFrame) or not isinstance(names, Iterable):
        raise InputError(f"names must be a list, or {{class: description or examples}}; got {names!r:.60}")
    if isinstance(names, pd.Series) and not pd.api.types.is_integer_dtype(names.index):
        names = names.groupby(level=0).agg(list).to_dict()
    listed = names.tolist() if isinstance(names, np.ndarray) else list(names)
    said: dict[Any, list[str]] = {}
    seen: dict[str, Any] = {}
    for name in listed:
        if not pd.api.types.is_scalar(name) or not written(name):
            raise InputError(f"each of the names must be a word, a phrase or a number; got {name!r:.60}")
        if loose(name) in seen:
            raise InputError(f"the names {seen[loose(name)]!r} and {name!r} are duplicates; give each class once")
        more = names[name] if isinstance(names, Mapping) else None
        texts = list(more) if isinstance(more, Iterable) and not isinstance(more, str) else [more]
        if not all(isinstance(text, str) or not written(text) for text in texts):
            raise InputError(f"the class {name!r} needs a description or a list of examples, as text; got {more!r:.60}")
        seen[loose(name)], said[name] = name, [str(text) for text in texts if written(text)]
    if len(said) < 2:
        found = f"only one name, {listed[0]!r}" if listed else "no name"
        raise InputError(f"there is {found}, and a classifier needs at least two; name what the other rows are too")
    return said
