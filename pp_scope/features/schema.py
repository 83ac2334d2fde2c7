"""What each column of the input is, as learned from training, and how a batch becomes blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.blocks import Block, FeatureRows, Kind, listed_block, word_block
from pp_scope.features.inputs import TEXT, Inputs, as_text
from pp_scope.features.tokens import tokenise_all
from pp_scope.network import Floats

#: A matrix at least this full holds measurements. An emptier one is a bag of features, like words.
_DENSE = 0.25


@dataclass(frozen=True)
class Numeric:
    """The numeric columns: those at ``measured`` are standardised, and the rest are a bag of ``kind``."""

    width: int
    kind: Kind
    measured: Any
    mean: Floats
    deviation: Floats

    @classmethod
    def learn(cls, matrix: sparse.csr_array) -> Numeric:
        n_rows, width = matrix.shape

        def rows_with(entries: Any) -> Any:
            return np.bincount(matrix.indices[entries], minlength=width)

        used = rows_with(slice(None))
        if matrix.nnz >= _DENSE * n_rows * np.count_nonzero(used):
            measured = rows_with(matrix.data != 1) > 0
        else:
            measured = (2 * used > n_rows) & (rows_with((matrix.data < 0) | np.isnan(matrix.data)) > 0)
        values = matrix[:, np.flatnonzero(measured)].toarray().astype(np.float64)
        values[:, np.isnan(values).all(axis=0)] = 0.0
        mean, deviation = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        rest = matrix.data[~measured[matrix.indices]]
        kind: Kind = "counts" if (rest == np.round(rest)).all() else "amounts"
        # A constant column's deviation is rounding error, which must not be magnified.
        deviation[deviation <= 1e-12 * np.abs(mean)] = 1.0
        return cls(width, kind, np.flatnonzero(measured), mean, deviation)

    def blocks(self, matrix: sparse.csr_array, names: pd.Index) -> dict[str, Block]:
        """A missing measurement counts as the training mean, and any other missing cell as zero."""
        blocks = {}
        if len(self.measured):
            standard = np.nan_to_num((matrix[:, self.measured].toarray() - self.mean) / self.deviation)
            blocks["numbers"] = Block("numbers", sparse.csr_array(standard), names[self.measured])
            rest = np.setdiff1d(np.arange(self.width), self.measured)
            matrix, names = matrix[:, rest], names[rest]
        if np.isnan(matrix.data).any():
            matrix = sparse.csr_array((np.nan_to_num(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
            matrix.eliminate_zeros()
        if len(names):
            blocks["bag"] = Block(self.kind, matrix, names)
        return blocks


@dataclass(frozen=True)
class Schema:
    """Column names by kind. A plain matrix has none, only ``numbers``."""

    text: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    numbers: Numeric | None = None

    @classmethod
    def learn(
        cls, inputs: Inputs, text: Sequence[str] | None = None, categorical: Sequence[str] | None = None
    ) -> Schema:
        if not isinstance(inputs, pd.DataFrame):
            if text or categorical:
                raise InputError("text_columns and categorical_columns need a DataFrame, but X is a matrix")
            return cls(numbers=Numeric.learn(inputs))
        named = {"text": _listed(text), "categorical": _listed(categorical)}
        _require(inputs, named["text"] + named["categorical"])
        kinds: dict[str, list[str]] = {"text": [], "categorical": [], "numeric": []}
        for name in inputs.columns:
            asked = [kind for kind, names in named.items() if name in names]
            if len(asked) > 1:
                raise InputError(f"column {name!r} is in both text_columns and categorical_columns")
            kinds[asked[0] if asked else _guess(inputs[name], alone=inputs.shape[1] == 1)].append(name)
        numbers = Numeric.learn(_numbers(inputs, kinds["numeric"])) if kinds["numeric"] else None
        return cls(tuple(kinds["text"]), tuple(kinds["categorical"]), tuple(kinds["numeric"]), numbers)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.text + self.categorical + self.numeric

    def read(self, inputs: Inputs) -> FeatureRows:
        if self.numbers and not (self.text or self.categorical):
            return self._read_matrix(inputs, self.numbers)
        if not isinstance(inputs, pd.DataFrame):
            raise InputError(f"the model reads the columns {', '.join(self.columns)}, but X is a matrix")
        alone = len(self.columns) == 1
        if alone and self.columns[0] not in inputs and (inputs.shape[1] == 1 or TEXT in inputs):
            inputs = pd.DataFrame({self.columns[0]: inputs[TEXT] if TEXT in inputs else inputs.iloc[:, 0]})
        _require(inputs, self.columns)
        rows = FeatureRows(len(inputs), {})
        for name in self.text:
            key = f"words:{name}"
            rows.texts[key] = [as_text(cell) for cell in inputs[name].tolist()]
            rows.tokens[key] = tokenise_all(rows.texts[key])
            rows.blocks[key] = word_block(rows.tokens[key], f"{name}:" if len(self.text) > 1 else "")
        for name in self.categorical:
            cells = (as_text(cell).strip() for cell in inputs[name].tolist())
            listed = ([cell] if cell else [] for cell in cells)
            rows.blocks[f"categories:{name}"] = listed_block("categories", listed, f"{name}=")
        if self.numbers:
            names = pd.Index(self.numeric, dtype=object)
            rows.blocks.update(self.numbers.blocks(_numbers(inputs, self.numeric), names))
        return rows

    def _read_matrix(self, inputs: Inputs, numbers: Numeric) -> FeatureRows:
        if isinstance(inputs, pd.DataFrame):
            _require(inputs, self.numeric)
            inputs = _numbers(inputs, self.numeric or list(inputs.columns))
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


def _guess(column: pd.Series, alone: bool) -> str:
    if pd.api.types.is_numeric_dtype(column):
        return "numeric"
    if column.dtype.kind in "mM":
        raise InputError(f"column {column.name!r} holds dates, which make scopes, not features; drop it from X")
    if alone or str(column.name).casefold() == TEXT:
        return "text"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "categorical"
    return "text" if is_prose([as_text(cell) for cell in column.tolist()]) else "categorical"


def is_prose(cells: Sequence[str]) -> bool:
    """Whether most filled cells have four words or more, or over 40 characters."""
    filled = [cell for cell in cells if cell.strip()]
    return 2 * sum(cell.count(" ") >= 3 or len(cell) > 40 for cell in filled) > len(filled)


def _numbers(frame: pd.DataFrame, names: Sequence[str]) -> sparse.csr_array:
    chosen = frame[list(names)]
    if all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in chosen.dtypes):
        matrix = sparse.csr_array(chosen.sparse.to_coo(), dtype=np.float64)
    else:
        values = np.empty(chosen.shape)
        for position, name in enumerate(names):
            try:
                values[:, position] = chosen[name].to_numpy(np.float64, na_value=np.nan)
            except (TypeError, ValueError):
                raise InputError(f"the model reads numbers, but column {name!r} of X holds text") from None
        matrix = sparse.csr_array(values)
    if len(infinite := matrix.indices[np.isinf(matrix.data)]):
        raise InputError(f"column {names[infinite[0]]!r} of X contains infinity")
    return matrix
