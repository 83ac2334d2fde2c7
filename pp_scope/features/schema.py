"""What each column was in training, and how it becomes blocks of features."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like, is_scalar
from scipy import sparse

from pp_scope.errors import InputError, ScopeWarning, issue
from pp_scope.features.alignment import TEXT, Inputs
from pp_scope.features.blocks import FeatureRows, as_matrix, full_rows, listed_block, word_block
from pp_scope.features.columns import as_numbers, kind_of, kinds_of
from pp_scope.features.embeddings import Embedder, EmbeddingSource
from pp_scope.features.numeric import Numeric
from pp_scope.features.tokens import tokenise_all
from pp_scope.features.vectors import column_vectors, directions, embedding_block, is_direction
from pp_scope.io.cells import quantity
from pp_scope.io.progress import Progress, silent
from pp_scope.spellings import name_some, spelling, suggest, tidy, whole

Names: TypeAlias = tuple[str, ...]
#: The user's codes for an empty cell, such as -999 or "ERR".
MissingValues: TypeAlias = float | str | Iterable[float | str] | None


@dataclass(frozen=True)
class Schema:
    """Column names by kind. A plain matrix has none, only ``numbers``.

    ``vectors`` has the length of each column of vectors. Those in ``measured`` are read like numeric columns, and the
    others are embeddings. ``embedder`` gives vectors to the columns of text too.
    In training, the ``blank`` columns were empty, the ``lettered`` ones held no cell that reads as a number, and
    those in ``units`` had one after their numbers. ``missing`` holds the user's codes for an empty cell.
    Without ``whole_categories``, as in files of format 3 and before, 10 and 10.0 are two categories.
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
    missing: tuple[str, ...] = ()
    units: dict[str, str] = field(default_factory=dict)
    whole_categories: bool = False

    @classmethod
    def learn(
        cls,
        inputs: Inputs,
        text: Sequence[str] | None = None,
        categorical: Sequence[str] | None = None,
        vectors: Sequence[str] | None = None,
        embeddings: EmbeddingSource | None = None,
        missing_values: MissingValues = None,
    ) -> Schema:
        """The kind of each column that is not named is guessed."""
        named = {"text": _listed(text), "categorical": _listed(categorical), "vectors": _listed(vectors)}
        schema = cls(missing=missing_codes(missing_values), whole_categories=True)
        if isinstance(inputs, pd.DataFrame):
            _require(inputs, chain(*named.values()))
            schema = schema._of_frame(inputs, **kinds_of(inputs, named, schema.missing))
        elif any(named.values()):
            raise InputError("text_columns, categorical_columns and vector_columns need a DataFrame, but X is a matrix")
        if schema.numeric or not schema.columns:
            matrix, notices = schema.read_numbers(inputs)
            issue(map(ScopeWarning, notices))
            schema = replace(schema, numbers=Numeric.learn(matrix))
        if embeddings is None:
            return schema
        if not schema.text:
            raise InputError("embeddings need texts, but X has no column of text")
        texts = chain.from_iterable(as_texts(inputs[name]) for name in schema.text)
        return replace(schema, embedder=Embedder.pin(embeddings, next(filter(str.strip, texts), TEXT)))

    def _of_frame(self, frame: pd.DataFrame, text: Names, categorical: Names, numeric: Names, vectors: Names) -> Schema:
        stacked = {name: column_vectors(frame[name]) for name in vectors}
        return replace(
            self,
            text=text,
            categorical=categorical,
            numeric=numeric,
            vectors={name: values.shape[1] for name, values in stacked.items()},
            blank=tuple(name for name, column in frame.items() if _is_empty(column)),
            lettered=tuple(name for name in text + categorical if _is_lettered(frame[name])),
            measured={
                name: Numeric.learn(self._with_gaps(as_matrix(values)))
                for name, values in stacked.items()
                if not is_direction(values, bool(text))
            },
            units={name: unit for name in numeric if (unit := as_numbers(frame[name], self.missing).unit)},
        )

    @property
    def columns(self) -> tuple[str, ...]:
        """All that are read."""
        return self.text + self.categorical + self.numeric + tuple(self.vectors)

    @property
    def by_kind(self) -> dict[str, list[str]]:
        """The columns under "text", "categorical" and "numeric", and under "vector" if there are any."""
        kinds = {kind: list(getattr(self, kind)) for kind in ("text", "categorical", "numeric")}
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
        frame = self.select(inputs)
        blocks, texts, tokens, notices = {}, {}, {}, list[str]()
        for name in self.text:
            key = f"words:{name}"
            texts[key] = as_texts(frame[name])
            tokens[key] = tokenise_all(texts[key])
            blocks[key] = word_block(tokens[key], f"{name}:" if self.text[1:] else "")
        for name in self.categorical:
            categories = map(cache(self._category), as_texts(frame[name]))
            blocks[f"categories:{name}"] = listed_block("categories", categories, f"{name}=")
        if self.numbers:
            matrix, notices = self.read_numbers(frame)
            if matrix.shape[1] != (width := self.numbers.width):
                expected = f"ScopeClassifier is expecting {width} features as input"  # in scikit-learn's words
                raise InputError(f"X has {matrix.shape[1]} features, but {expected}")
            blocks |= self.numbers.blocks(
                matrix, pd.Index(self.numeric, object) if self.numeric else pd.RangeIndex(width)
            )
        if self.embedder:
            for name, key in zip(self.text, texts, strict=True):
                vectors = self.embedder.embed(texts[key], progress)
                blocks[f"embedding:{name}"] = embedding_block(vectors, blocks[key].prefix)
        for name, width in self.vectors.items():
            values = column_vectors(frame[name], width)
            if name in self.measured:
                names = pd.Index([f"{name}[{number}]" for number in range(width)], object)
                blocks |= self.measured[name].blocks(self._with_gaps(as_matrix(values)), names, f":{name}")
            else:
                blocks[f"embedding:{name}"] = embedding_block(directions(values), f"{name}:")
        for name in self.blank + self.lettered if isinstance(frame, pd.DataFrame) else ():
            if name in self.blank and not _is_empty(frame[name]):
                notices.append(f"column {name!r} was empty in training, so the model learned nothing about it")
            elif frame[name].dtype.kind in "biufmM" and not _is_empty(frame[name]):
                notices.append(f"column {name!r} held text in training; its values of another type are read as text")
        return FeatureRows(frame.shape[0], blocks, dict(texts), tokens, tuple(notices))

    def check(self, inputs: Inputs) -> None:
        """Refuse the cells that `read` would, while a row's number is still its place in all of X."""
        frame = self.select(inputs)
        for name in self.text + self.categorical:
            as_texts(frame[name])
        for name, width in self.vectors.items():
            column_vectors(frame[name], width)

    def select(self, inputs: Inputs) -> Inputs:
        """With the model's columns. 1100.0 names 1100, and a model of one text takes it under any name."""
        if not isinstance(inputs, pd.DataFrame):
            if not self.is_matrix:
                raise InputError(f"the model reads the columns {', '.join(self.columns)}, but X is a matrix")
        elif absent := {whole(name): name for name in self.columns if name not in inputs}:
            if self.width == 1 and not self.numeric and (inputs.shape[1] == 1 or TEXT in inputs):
                return inputs.get(TEXT, inputs.iloc[:, 0]).to_frame(*self.columns)
            inputs = inputs.rename(columns=lambda name: name if name in self.columns else absent.pop(whole(name), name))
            _require(inputs, self.columns)
        return inputs

    def _category(self, cell: str) -> list[str]:
        """The cell's category, if it has one. Each program spells 10 and True in its own way."""
        name = cell.strip()
        if self.whole_categories:
            name = name.title() if name.lower() in ("true", "false") else whole(tidy(name))
        return [name] if name and name not in self.missing else []

    def read_numbers(self, inputs: Inputs) -> tuple[sparse.csr_array, list[str]]:
        """The numeric columns in training's units, and a notice for each that has other cells, which count as missing.

        A model that was fitted on a matrix takes all the columns of a frame.
        """
        if not isinstance(inputs, pd.DataFrame):
            return self._with_gaps(inputs), []
        frame, notices = inputs[list(self.numeric or inputs)], []
        dtypes = set(frame.dtypes)
        if all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
            matrix = sparse.csr_array(frame.sparse.to_coo(), dtype=np.float64)
        elif all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            matrix = as_matrix(np.ascontiguousarray(frame.to_numpy(np.result_type(np.float32, *dtypes))))
        else:
            values = np.empty(frame.shape)
            for at, (name, column) in enumerate(frame.items()):
                if not self.numeric and kind_of(column, self.missing) == "text":
                    raise InputError(f"the model reads numbers, but column {name!r} of X holds text")
                values[:, at], strangers, unit = as_numbers(column, self.missing, self.units.get(name, ""))
                if strangers and name not in self.blank:
                    shown = name_some(strangers) + (unit and f", not in {unit}")
                    notices.append(
                        f"column {name!r} is numeric; these count as missing: {shown} (see `missing_values`)"
                    )
            matrix = as_matrix(values)
        return self._with_gaps(matrix, list(frame)), notices

    def _with_gaps(self, matrix: sparse.csr_array, names: Sequence[str] = ()) -> sparse.csr_array:
        """With NaN for each of the user's codes. Infinity is refused, unless it is one of them."""
        if codes := [found[0] for code in self.missing if (found := quantity(code, "."))]:
            matrix = full_rows(matrix.toarray()) if 0 in codes else matrix.copy()
            matrix.data[np.isin(matrix.data, np.array(codes, matrix.dtype))] = np.nan
        for at in np.flatnonzero(np.isinf(matrix.data)):
            row, column = np.searchsorted(matrix.indptr, at, side="right") - 1, matrix.indices[at]
            place = f"column {names[column]!r} of X" if names else f"row {row}, column {column} of X"
            raise InputError(
                f"{place} contains infinity; if that is an empty cell, train with `missing_values='{matrix.data[at]}'`"
            )
        return matrix


def missing_codes(given: MissingValues) -> tuple[str, ...]:
    """The codes as text."""
    codes = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if isinstance(given, Mapping) or not all(map(is_scalar, codes)):
        raise InputError(f"`missing_values` must be a number, a word, or a list of them; got {given!r:.60}")
    return tuple(filter(None, map(spelling, codes)))


def as_texts(column: pd.Series) -> list[str]:
    """`as_text` of each cell. A refusal names the cell."""
    texts: list[Any] = column.tolist()
    if set(map(type, texts)) != {str}:
        for row, cell in enumerate(texts):
            try:
                texts[row] = as_text(cell)
            except InputError as error:
                raise InputError(f"row {row}, column {column.name!r} of X: {error}") from None
    return texts


def as_text(cell: object) -> str:
    """A missing cell is empty. 7.0 is "7", since one missing cell turns a column of integers into floats."""
    if isinstance(cell, bytes | bytearray):
        with suppress(UnicodeDecodeError):
            if 0 not in cell:  # Western text in UTF-16 is valid UTF-8, with a zero beside each letter.
                return cell.decode()
        raise InputError("a cell holds bytes that are not UTF-8; decode them with their own encoding")
    if is_list_like(cell):
        raise InputError(f"a cell holds a {type(cell).__name__}; it must be a string or a number")
    if pd.isna(cell):
        return ""
    return str(int(cell)) if isinstance(cell, float | np.floating) and cell.is_integer() else str(cell)


def _listed(names: Sequence[str] | str | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(map(str, names))


def _require(frame: pd.DataFrame, names: Iterable[str]) -> None:
    for name in names:
        if name not in frame:
            raise InputError(f"X has no column {name!r}; {suggest(name, frame, 'its columns')}")


def _is_empty(column: pd.Series) -> bool:
    return all(isinstance(cell, str) and not cell.strip() for cell in column.dropna())


def _is_lettered(column: pd.Series) -> bool:
    cells = column.dropna().astype(object)
    return infer_dtype(cells) == "string" and bool(pd.to_numeric(cells, errors="coerce").isna().all())
