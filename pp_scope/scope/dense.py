"""A predictor's own formulas on a dense matrix. NumPy runs them fast on one row, and ndonnx makes an ONNX graph."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.errors import DependencyError, InputError, install_advice
from pp_scope.features.blocks import FeatureMap
from pp_scope.io.cells import quantity
from pp_scope.io.output import PathLike, atomic_write
from pp_scope.learning.bends import product, softmax
from pp_scope.learning.flat import Linear, wild_cells
from pp_scope.learning.model import Model


def obstacle(predictor: Any) -> str | None:
    """Why `Dense` cannot give this predictor's answers, if it cannot."""
    model: Model = predictor.model
    if not model.schema.is_matrix:
        return "this model reads words, categories or vectors"
    if model.estimated or predictor.from_base or model.base is not None or model.flat.linear is None:
        return "this model rests on your own estimator or its answers, which a file cannot hold"
    return None if model.target.exclusive else "this model predicts tags"


class Dense:
    """`Predictor.predict_proba` reads rows as sparse blocks. Here they stay in training's columns throughout."""

    def __init__(self, predictor: Any) -> None:
        self.predictor, self.model, schema = predictor, predictor.model, predictor.model.schema
        numbers, self.places = schema.numbers, list[Any]()
        self.names = pd.Index(schema.numeric or range(numbers.width))
        self.codes = [found[0] for code in schema.missing if (found := quantity(code, "."))]

        def spread(values: Any, rest: float) -> Any:
            whole = np.full(numbers.width, rest)
            whole[numbers.measured] = values
            return whole

        self.measured, self.shift = spread(True, False), spread(predictor.shift.get("numbers", 0.0), 0.0)
        self.mean, self.deviation = spread(numbers.mean, 0.0), spread(numbers.deviation, 1.0)
        self.low, self.high = spread(numbers.low, -np.inf), spread(numbers.high, np.inf)
        self.range = [*map(spread, self.model.flat.ranges.get("numbers", (-np.inf, np.inf)), (-np.inf, np.inf))]

    def standard(self, X: Any) -> Any:
        """With NaN for an empty measurement, and zero for any other empty cell."""
        xp = X.__array_namespace__()
        empty = ~xp.isfinite(X)
        for code in self.codes:
            empty = empty | (abs(X - code) <= 1e-7 * abs(code))  # It may have come in single precision.
        X = xp.minimum(xp.maximum(X, xp.asarray(self.low)), xp.asarray(self.high))
        return xp.where(empty, xp.asarray(np.where(self.measured, np.nan, 0)), (X - self.mean) / self.deviation)

    def tame(self, values: Any) -> Any:
        """With NaN for a wild measurement too."""
        return values.__array_namespace__().where(wild_cells(values, *self.range), np.nan, values)

    def features(self, features: FeatureMap, values: Any) -> Any:
        """`FeatureMap.transform`."""
        xp, columns = values.__array_namespace__(), [values[:, :0]]
        for part in features.parts:
            if (places := next((found for known, found in self.places if known is part), None)) is None:
                self.places.append((part, places := self.names.get_indexer(part.names)))
            counts = xp.sign(values) if part.frequency == "binary" else values
            if part.frequency == "log":
                counts = xp.where(abs(values) > 1, xp.sign(values) * (1 + xp.log(abs(values) + 1e-30)), values)
            own = xp.take(counts, xp.asarray(places), axis=1) * part.scale
            if part.norm != "none":
                whole = abs(own if part.norm == "unit" else counts * (self.measured == (part.block == "numbers")))
                power = 1 if part.norm == "sum" else 2
                own = own / ((whole**power).sum(axis=1, keepdims=True) ** (1 / power) + 1e-30)
            columns.append(own * part.gain)
        return xp.concat(columns, axis=1)

    def proba(self, values: Any) -> Any:
        """From `standard` rows."""
        xp, flat, predictor = values.__array_namespace__(), self.model.flat, self.predictor
        logits, features = self._linear(flat.linear, tame := self.tame(values := values + self.shift))
        if flat.bends:
            bent = flat.bends.logits(xp.astype(xp.take(features, xp.asarray(flat.bends.columns), axis=1), xp.float32))
            logits = logits + product(bent, np.eye(len(self.model.trained_classes), len(self.model.classes)))
        if flat.linear.prior is not None:
            logits = xp.where(self._holds(tame), logits, xp.asarray(flat.linear.prior))
        if predictor.update:
            logits = logits + self._linear(predictor.update, values)[0]
        if placer := predictor.placer:
            readings = placer.gauge.read(self.features(read := placer.gauge.features, values), placer.usual)
            inside = self._calibrated(placer.placed(product(readings, placer.projection), logits), 1.0)
        elif predictor.local:  # A local measurement counts as held even where it is empty.
            read, values = predictor.local.features, _zeroed(values)
            inside = self._calibrated(logits, 1.0, self._linear(predictor.local, values)[0])
        else:
            return softmax(logits)
        held = self._holds(values, self.names.isin([name for part in read.parts for name in part.names]))
        return xp.where(held, inside, self._calibrated(logits, 0.0))

    def _calibrated(self, logits: Any, weight: float, local: Any = 0.0) -> Any:
        calibration, weights = self.predictor.calibration, np.array([weight])
        return softmax(calibration.after(calibration.before(logits, weights) + local, weights))

    def _linear(self, linear: Linear, values: Any) -> tuple[Any, Any]:
        """The logits, and the features that they came from."""
        features = self.features(linear.features, _zeroed(values))
        return linear.intercept + (product(features, linear.weights) if len(linear.weights) else 0.0), features

    def _holds(self, values: Any, columns: Any = True) -> Any:
        xp = values.__array_namespace__()
        return xp.any(~xp.isnan(values) & ((values != 0) | self.measured) & columns, axis=1, keepdims=True)


def _zeroed(values: Any) -> Any:
    xp = values.__array_namespace__()
    return xp.where(xp.isnan(values), 0.0, values)


def export(predictor: Any, path: PathLike, step: Callable[..., Any] | None = None, **further: Any) -> None:
    """Write a graph from "X" to "probabilities". A live ``step`` takes one row and inputs of the ``further`` shapes."""
    if reason := obstacle(predictor):
        raise InputError(f"ONNX export is for classes from numeric columns and our own flat model, but {reason}")
    try:
        ndx = import_module("ndonnx")
    except ImportError:
        raise DependencyError(f"ONNX export needs ndonnx: {install_advice('onnx')}") from None
    dense, model = Dense(predictor), predictor.model
    X = ndx.argument(shape=(1 if step else "rows", model.schema.width), dtype=ndx.float32)
    inputs = {name: ndx.argument(shape=shape, dtype=ndx.float64) for name, shape in further.items()}
    rows = ndx.astype(X, ndx.float64)
    proba, outputs = step(rows, **inputs) if step else (dense.proba(dense.standard(rows)), {})
    proba = ndx.reshape(ndx.astype(proba, ndx.float32), (-1, len(model.classes)))
    graph = ndx.build({"X": X} | inputs, {"probabilities": proba} | outputs)
    for key, names in (("classes", model.classes), ("columns", dense.names)):
        graph.metadata_props.add(key=key, value=pd.Series(names).to_json(orient="values"))
    with atomic_write(path) as file:
        file.write(graph.SerializeToString())
