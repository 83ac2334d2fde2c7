"""What each column of the input is, as learned from training, and how a batch becomes blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.blocks import FeatureRows, as_matrix, listed_block, word_block
from pp_scope.features.embeddings import Embedder, EmbeddingSource
from pp_scope.features.inputs import TEXT, Inputs, as_texts
from pp_scope.features.labels import is_blank
from pp_scope.features.numeric import Numeric
from pp_scope.features.tokens import tokenise_all
from pp_scope.features.vectors import column_vectors, directions, embedding_block, holds_vectors, is_direction
from pp_scope.io.cells import is_prose
from pp_scope.io.progress import Progress, silent


@dataclass(frozen=True)
class Schema:
    """Column names by kind. A plain matrix has none, only ``numbers``.

    ``vectors`` has the length of each column of vectors. Those in ``measured`` are read like numeric columns, and the
    others are embeddings. ``embedder`` gives vectors to the columns of text too.
    In training, the ``blank`` columns were empty, and the ``lettered`` ones held no cell that reads as a number.
    """

    text: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    numbers: Numeric | None = None
    vectors: dict[str, int] = field(default_factory=dict)
    embedder: Embedder | None = None
    blank: tuple[str, ...] = ()
    lettered: tuple[str, ...] = ()
    measured: dict[str, Numeric] = field(default_factory=dict)

    @classmethod
    def learn(
        cls,
        inputs: Inputs,
        text: Sequence[str] | None = None,
        categorical: Sequence[str] | None = None,
        vectors: Sequence[str] | None = None,
        embeddings: EmbeddingSource | None = None,
    ) -> Schema:
        """The kind of each column that is not named is guessed."""
        named = {"text": _listed(text), "categorical": _listed(categorical), "vector": _listed(vectors)}
        if isinstance(inputs, pd.DataFrame):
            schema = cls._of_frame(inputs, named)
        elif any(named.values()):
            raise InputError("text_columns, categorical_columns and vector_columns need a DataFrame, but X is a matrix")
        else:
            schema = cls(numbers=Numeric.learn(inputs))
        if embeddings is None:
            return schema
        if not schema.text:
            raise InputError("embeddings need texts, but X has no column of text")
        sample = next((text for name in schema.text for text in as_texts(inputs[name]) if text.strip()), TEXT)
        return replace(schema, embedder=Embedder.pin(embeddings, sample))

    @classmethod
    def _of_frame(cls, frame: pd.DataFrame, named: dict[str, list[str]]) -> Schema:
        _require(frame, [name for names in named.values() for name in names])
        kinds: dict[str, list[str]] = {"text": [], "categorical": [], "numeric": [], "vector": []}
        for name in frame.columns:
            asked = [kind for kind, names in named.items() if name in names]
            if len(asked) > 1:
                raise InputError(f"column {name!r} is in both {asked[0]}_columns and {asked[1]}_columns")
            kinds[asked[0] if asked else _guess(frame[name], alone=frame.shape[1] == 1)].append(name)
        vectors = {name: column_vectors(frame[name]) for name in kinds["vector"]}
        return cls(
            tuple(kinds["text"]),
            tuple(kinds["categorical"]),
            tuple(kinds["numeric"]),
            Numeric.learn(_numbers(frame, kinds["numeric"])[0]) if kinds["numeric"] else None,
            {name: values.shape[1] for name, values in vectors.items()},
            blank=tuple(name for name in frame.columns if _is_empty(frame[name])),
            lettered=tuple(name for name in kinds["text"] + kinds["categorical"] if _is_lettered(frame[name])),
            measured={
                name: Numeric.learn(as_matrix(values))
                for name, values in vectors.items()
                if not is_direction(values, bool(kinds["text"]))
            },
        )

    @property
    def columns(self) -> tuple[str, ...]:
        """All that are read."""
        return self.text + self.categorical + self.numeric + tuple(self.vectors)

    @property
    def by_kind(self) -> dict[str, list[str]]:
        """The columns under "text", "categorical" and "numeric", and under "vector" if there are any."""
        kinds = {"text": list(self.text), "categorical": list(self.categorical), "numeric": list(self.numeric)}
        return kinds | ({"vector": list(self.vectors)} if self.vectors else {})

    @property
    def width(self) -> int:
        """The number of columns, named or not."""
        return len(self.columns) or (self.numbers.width if self.numbers else 0)

    @property
    def is_matrix(self) -> bool:
        """Whether all the columns are numeric."""
        return self.numbers is not None and self.columns == self.numeric

    def with_embeddings(self, embeddings: EmbeddingSource) -> Schema:
        """With the same embedding model, found at another source."""
        if self.embedder is None:
            raise InputError("this model was fitted without embeddings, so it takes none")
        return replace(self, embedder=self.embedder.at(embeddings))

    def read(self, inputs: Inputs, progress: Progress = silent) -> FeatureRows:
        """The blocks of these rows. Only embedding is slow enough to show ``progress``."""
        if self.numbers and self.is_matrix and not (self.numeric and isinstance(inputs, pd.DataFrame)):
            return self._read_matrix(inputs, self.numbers)
        frame = self.select(inputs)
        rows = FeatureRows(len(frame), {})
        for name in self.text:
            key = f"words:{name}"
            rows.texts[key] = as_texts(frame[name])
            rows.tokens[key] = tokenise_all(rows.texts[key])
            rows.blocks[key] = word_block(rows.tokens[key], f"{name}:" if len(self.text) > 1 else "")
        for name in self.categorical:
            listed = ([cell] if cell else [] for cell in map(str.strip, as_texts(frame[name])))
            rows.blocks[f"categories:{name}"] = listed_block("categories", listed, f"{name}=")
        notices: dict[str, str] = {}
        if self.numbers:
            matrix, notices = _numbers(frame, self.numeric)
            rows.blocks.update(self.numbers.blocks(matrix, pd.Index(self.numeric, dtype=object)))
        if self.embedder:
            for name, (key, texts) in zip(self.text, rows.texts.items(), strict=True):
                vectors = self.embedder.embed(texts, progress)
                rows.blocks[f"embedding:{name}"] = embedding_block(vectors, rows.blocks[key].prefix)
        for name, width in self.vectors.items():
            values = column_vectors(frame[name], width)
            if name in self.measured:
                names = pd.Index([f"{name}[{number}]" for number in range(width)], dtype=object)
                rows.blocks.update(self.measured[name].blocks(as_matrix(values), names, f":{name}"))
            else:
                rows.blocks[f"embedding:{name}"] = embedding_block(directions(values), f"{name}:")
        for name in self.lettered:
            if frame[name].dtype.kind in "biufmM" and not _is_empty(frame[name]):
                notices[name] = f"column {name!r} held text in training; its values of another type are read as text"
        for name in self.blank:
            if not _is_empty(frame[name]):
                notices[name] = f"column {name!r} was empty in training, so the model learned nothing about it"
        return replace(rows, notices=tuple(notices.values()))

    def check(self, inputs: Inputs) -> None:
        """Refuse the cells that `read` would, while a row's number is still its place in all of X."""
        if self.is_matrix:
            return
        frame = self.select(inputs)
        for name in self.text + self.categorical:
            as_texts(frame[name])
        for name, width in self.vectors.items():
            column_vectors(frame[name], width)

    def select(self, inputs: Inputs) -> pd.DataFrame:
        """A frame that has the model's columns. A model of one text takes it under another name too."""
        if not isinstance(inputs, pd.DataFrame):
            raise InputError(f"the model reads the columns {', '.join(self.columns)}, but X is a matrix")
        alone = len(self.columns) == 1 and not self.numeric
        if alone and self.columns[0] not in inputs and (inputs.shape[1] == 1 or TEXT in inputs):
            inputs = pd.DataFrame({self.columns[0]: inputs[TEXT] if TEXT in inputs else inputs.iloc[:, 0]})
        _require(inputs, self.columns)
        return inputs

    def _read_matrix(self, inputs: Inputs, numbers: Numeric) -> FeatureRows:
        if isinstance(inputs, pd.DataFrame):
            inputs, faults = _numbers(inputs, list(inputs.columns))
            for name in faults:
                raise InputError(f"the model reads numbers, but column {name!r} of X holds text")
        if inputs.shape[1] != numbers.width:
            raise InputError(
                f"X has {inputs.shape[1]} features, but ScopeClassifier is expecting {numbers.width} features as input"
            )
        names = pd.Index(self.numeric, dtype=object) if self.numeric else pd.RangeIndex(numbers.width)
        return FeatureRows(inputs.shape[0], numbers.blocks(inputs, names))


def _listed(names: Sequence[str] | str | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else [str(name) for name in names]


def _require(frame: pd.DataFrame, names: Sequence[str]) -> None:
    for name in names:
        if name not in frame:
            near = get_close_matches(name, list(frame.columns), n=1)
            raise InputError(f"X has no column {name!r}" + (f"; did you mean {near[0]!r}?" if near else ""))


def _is_empty(column: pd.Series) -> bool:
    return bool(column.isna().all()) if column.dtype.kind in "biuf" else all(map(is_blank, column))


def _is_lettered(column: pd.Series) -> bool:
    cells = column.dropna().astype(object)
    return pd.api.types.infer_dtype(cells) == "string" and bool(pd.to_numeric(cells, errors="coerce").isna().all())


def _guess(column: pd.Series, alone: bool) -> str:
    if (
        pd.api.types.is_numeric_dtype(column)
        or column.dtype.kind == "b"
        or pd.api.types.infer_dtype(column) == "decimal"
    ):
        return "numeric"
    if column.dtype.kind in "mM" and not _is_empty(column):
        raise InputError(f"column {column.name!r} holds dates, which make scopes, not features; drop it from X")
    if holds_vectors(column):
        return "vector"
    if alone or str(column.name).casefold() == TEXT:
        return "text"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "categorical"
    return "text" if is_prose(as_texts(column)) else "categorical"


def _numbers(frame: pd.DataFrame, names: Sequence[str]) -> tuple[sparse.csr_array, dict[str, str]]:
    """The columns as a matrix, with NaN for a cell that is no number; and a notice for each column that has those."""
    chosen, notices = frame[list(names)], {}
    if all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in chosen.dtypes):
        matrix = sparse.csr_array(chosen.sparse.to_coo(), dtype=np.float64)
    elif all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in chosen.dtypes):
        matrix = as_matrix(np.ascontiguousarray(chosen.to_numpy(np.result_type(np.float32, *set(chosen.dtypes)))))
    else:
        values = np.empty(chosen.shape)
        for position, name in enumerate(names):
            values[:, position], strange = as_numbers(chosen[name])
            if strange:
                notices[name] = f"column {name!r} held numbers in training; its other values count as missing"
        matrix = as_matrix(values)
    if len(infinite := matrix.indices[np.isinf(matrix.data)]):
        raise InputError(f"column {names[infinite[0]]!r} of X contains infinity")
    return matrix, notices


def as_numbers(column: pd.Series) -> tuple[np.ndarray, bool]:
    """Floats, with NaN for a cell that is missing or no number; and whether any is no number."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan), False
    cells = pd.Series([None if is_blank(cell) else cell for cell in column.tolist()], dtype=object)
    values = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    return values, bool((np.isnan(values) & cells.notna()).any())
