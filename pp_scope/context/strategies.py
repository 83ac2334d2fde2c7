"""Three ways to put a known context to use, as scikit-learn transformers.

Each takes ``context``: one column or several, by name or position. The other columns are the features. They
are encoded first: numbers are standardised, with the mean for a gap, and categories become indicators.
"""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler
from sklearn.utils.validation import check_is_fitted

from pp_scope.context.encoders import ReadsTables, encoder, is_gradual, keys, named, numbers_in
from pp_scope.context.table import is_ordered, typed
from pp_scope.errors import InputError, warn
from pp_scope.features.labels import as_labels
from pp_scope.features.schema import as_texts

PRIOR_ROWS = 2  # each context's statistics are pooled with this many typical rows, so that small ones stay sane
FEW_ROWS = 5
BINS = 4  # of a continuous context, where a discrete one is needed
_TINY = 1e-12  # a variance, of standardised features, that counts as zero


class Encoded(TransformerMixin, ReadsTables):
    """The encoded features alone, with the context dropped. The strategies start from these."""

    def __init__(self, context: Any = ()) -> None:
        self.context = context

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the encoding of X's columns, and what the strategy needs to know of the context."""
        frame = self._frame(X, reset=True)
        self.context_ = named(frame, self.context)
        if not (features := [name for name in frame if name not in self.context_]):
            raise InputError(f"the context takes all {frame.shape[1]} feature(s) of X, and leaves none")
        self.gradual_ = [name for name in self.context_ if is_gradual(frame[name])]
        self.numeric_ = self.gradual_ + [name for name in features if is_ordered(typed(frame[name]))]
        self.encoder_, (inputs, context) = encoder(StandardScaler()), self._parts(frame)
        self._learn(pd.DataFrame(self.encoder_.fit_transform(inputs)), context, y)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """X as a matrix of numbers, under the strategy."""
        check_is_fitted(self)
        inputs, context = self._parts(self._frame(X))
        return np.asarray(self._apply(self.encoder_.transform(inputs), context))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns of `transform`."""
        check_is_fitted(self)
        return self.encoder_.get_feature_names_out()

    def _parts(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The features and the context. A column holds floats if it was numeric in `fit`, and otherwise text."""
        read = pd.DataFrame({name: (numbers_in if name in self.numeric_ else as_texts)(frame[name]) for name in frame})
        return read.drop(columns=self.context_), read[self.context_]

    def _learn(self, features: pd.DataFrame, context: pd.DataFrame, y: Any) -> None:
        """Fit what the strategy needs beyond the encoding."""

    def _apply(self, features: np.ndarray, context: pd.DataFrame) -> Any:
        return features


class ContextualNormaliser(Encoded):
    """(x − μ(context)) / σ(context), so that a value means the same in every context.

    A context that `fit` did not see gets μ and σ from its own rows in X, with no labels: transform them
    together. A continuous context's μ is a smooth curve, and its σ is constant. Differences in class mix
    between contexts are removed too, which does harm where they are large.

    Parameters
    ----------
    context : the context's columns.
    scale : divide by σ(context). If false, only centre.
    """

    def __init__(self, context: Any = (), *, scale: bool = True) -> None:
        self.context = context
        self.scale = scale

    def _learn(self, features: pd.DataFrame, context: pd.DataFrame, y: Any) -> None:
        if self.gradual_:
            self.trend_ = make_pipeline(_basis(), Ridge(alpha=0.1)).fit(context[self.gradual_], features)
        residuals = self._residuals(features, context)
        variance = ((residuals - residuals.groupby(level=0).transform("mean")) ** 2).mean()
        self.variance_ = variance.where(variance > _TINY, 1)  # The context may determine a feature.
        self.statistics_ = self._statistics(residuals)

    def _apply(self, features: np.ndarray, context: pd.DataFrame) -> Any:
        residuals = self._residuals(features, context)
        new = residuals.drop(self.statistics_.index, errors="ignore")
        if new.index.value_counts().min() < FEW_ROWS:
            warn(f"a new context has under {FEW_ROWS} rows to be normalised by; pass its rows together")
        own = pd.concat([self.statistics_, self._statistics(new)]).loc[residuals.index]
        return (residuals - own["mean"]) / (own["deviation"] if self.scale else 1)

    def _residuals(self, features: Any, context: pd.DataFrame) -> pd.DataFrame:
        """What the continuous context leaves of the features, indexed by the discrete one."""
        trend = self.trend_.predict(context[self.gradual_]).reshape(features.shape) if self.gradual_ else 0
        return pd.DataFrame(features - trend).set_axis(keys(context.drop(columns=self.gradual_)))

    def _statistics(self, residuals: pd.DataFrame) -> pd.DataFrame:
        grouped = residuals.groupby(level=0)
        rows = grouped.count() + PRIOR_ROWS
        variances = (grouped.var(ddof=0) * grouped.count() + PRIOR_ROWS * self.variance_) / rows
        return pd.concat({"mean": grouped.sum() / rows, "deviation": variances**0.5}, axis=1)


class ContextualExpander(Encoded):
    """The features, then the context as indicators or splines, then their products.

    The products let a linear model give a feature another weight in each context. They are zero for a
    context that `fit` did not see, which leaves the shared weights.

    Parameters
    ----------
    context : the context's columns.
    """

    def _learn(self, features: pd.DataFrame, context: pd.DataFrame, y: Any) -> None:
        self.basis_ = _basis().fit(context)

    def _apply(self, features: np.ndarray, context: pd.DataFrame) -> Any:
        basis = self.basis_.transform(context)
        return np.hstack([features, basis, *(features * term[:, None] for term in basis.T)])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The features' names, then the context's, then those of their products."""
        features, terms = super().get_feature_names_out(), self.basis_.get_feature_names_out()
        products = [f"{name} × {term}" for term in terms for name in features]
        return np.array([*features, *terms, *products], dtype=object)


class ContextualWeighter(Encoded):
    """Each feature times its spread between classes in this context, over its spread within classes.

    The second spread is about each class's overall mean, so a feature that the context moves counts for less.
    A context that `fit` did not see gets the pooled weights, and a continuous one is cut into bins. Weights
    have a root mean square of 1. They matter most to learners that use distances; do not standardise again.

    Parameters
    ----------
    context : the context's columns.
    """

    def _learn(self, features: pd.DataFrame, context: pd.DataFrame, y: Any) -> None:
        self.edges_ = context[self.gradual_].quantile(np.arange(1, BINS) / BINS)
        labels, contexts = as_labels(y, len(features)), self._keys(context)
        in_context = features.groupby(contexts).transform("mean")
        between = (features.groupby([contexts, labels]).transform("mean") - in_context) ** 2
        # The floor bounds the weight of a feature that the class determines.
        within = (features - features.groupby(labels).transform("mean")) ** 2 + 0.01
        above, below = (each.groupby(contexts).sum() + PRIOR_ROWS * each.mean() for each in (between, within))
        self.ratios_, self.pooled_ratios_ = above / below, between.mean() / within.mean()

    def _apply(self, features: np.ndarray, context: pd.DataFrame) -> Any:
        ratios = self.ratios_.reindex(self._keys(context)).fillna(self.pooled_ratios_).to_numpy() + _TINY
        return features * np.sqrt(ratios / ratios.mean(axis=1, keepdims=True))

    def _keys(self, context: pd.DataFrame) -> np.ndarray:
        return keys(context.assign(**{name: edges.searchsorted(context[name]) for name, edges in self.edges_.items()}))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _basis() -> Any:
    """A context as a few splines of each number, and indicators of the rest."""
    return encoder(SplineTransformer(n_knots=4, degree=2, extrapolation="linear"))
