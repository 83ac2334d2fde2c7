"""Three ways to put a known context to use, as scikit-learn transformers.

Each takes ``context``: one column or several, by name or position. The other columns are the features. They
are encoded first: numbers are standardised, with the mean for a gap, and categories become indicators.
"""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import Ridge
from sklearn.utils.validation import check_is_fitted

from pp_scope.context.encoders import NumericEncoder, as_frame, is_gradual, keys, named, numbers_in
from pp_scope.context.table import is_ordered, quantile_edges, typed
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.labels import as_labels

PRIOR_ROWS = 2  # each context's statistics are pooled with this many typical rows, so that small ones stay sane
FEW_ROWS = 5
BINS = 4  # of a continuous context, where a discrete one is needed
_TINY = 1e-12  # a variance, of standardised features, that counts as zero


class ReadsTables(BaseEstimator):
    """An estimator that takes text and gaps."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class Encoded(TransformerMixin, ReadsTables):
    """The encoded features alone, with the context dropped. The strategies start from these."""

    def __init__(self, context: Any = ()) -> None:
        self.context = context

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the encoding of X's columns, and what the strategy needs to know of the context."""
        frame = as_frame(self, X, reset=True)
        self.context_ = named(frame, self.context)
        if len(self.context_) == frame.shape[1]:
            raise InputError(f"the context takes all {frame.shape[1]} feature(s) of X, and leaves none")
        self.gradual_ = [name for name in self.context_ if is_gradual(frame[name])]
        self.discrete_ = [name for name in self.context_ if name not in self.gradual_]
        features = frame.drop(columns=self.context_)
        self.encoder_ = NumericEncoder(features, [name for name in features if is_ordered(typed(features[name]))])
        self._learn(self.encoder_(frame), frame, y)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """X as a matrix of numbers, under the strategy."""
        check_is_fitted(self)
        frame = as_frame(self, X, reset=False)
        return self._apply(self.encoder_(frame), frame)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns of `transform`."""
        check_is_fitted(self)
        return np.array(self.encoder_.names, dtype=object)

    def _learn(self, features: np.ndarray, frame: pd.DataFrame, y: Any) -> None:
        """Fit what the strategy needs beyond the encoding."""

    def _apply(self, features: np.ndarray, frame: pd.DataFrame) -> np.ndarray:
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

    def _learn(self, features: np.ndarray, frame: pd.DataFrame, y: Any) -> None:
        if self.gradual_:
            self.basis_ = NumericEncoder(frame[self.gradual_], self.gradual_, curved=True)
            self.trend_ = Ridge(alpha=0.1).fit(self.basis_(frame), features)
        residuals, contexts = self._residuals(features, frame), keys(frame, self.discrete_)
        self.variance_ = ((residuals - residuals.groupby(contexts).transform("mean")) ** 2).mean()
        self.variance_[self.variance_ < _TINY] = 1.0  # a feature that the context determines
        self.means_, self.scales_ = self._statistics(residuals, contexts)

    def _apply(self, features: np.ndarray, frame: pd.DataFrame) -> np.ndarray:
        residuals, contexts = self._residuals(features, frame), keys(frame, self.discrete_)
        means, scales = self.means_, self.scales_
        if (new := ~pd.Index(contexts).isin(means.index)).any():
            if pd.Series(contexts[new]).value_counts().min() < FEW_ROWS:
                message = f"a new context has under {FEW_ROWS} rows to be normalised by; pass its rows together"
                warnings.warn(message, ScopeWarning, stacklevel=2)
            more_means, more_scales = self._statistics(residuals[new], contexts[new])
            means, scales = pd.concat([means, more_means]), pd.concat([scales, more_scales])
        centred = residuals.to_numpy() - means.loc[contexts].to_numpy()
        return centred / scales.loc[contexts].to_numpy() if self.scale else centred

    def _residuals(self, features: np.ndarray, frame: pd.DataFrame) -> pd.DataFrame:
        trend = self.trend_.predict(self.basis_(frame)).reshape(features.shape) if self.gradual_ else 0
        return pd.DataFrame(features - trend)

    def _statistics(self, residuals: pd.DataFrame, contexts: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
        grouped = residuals.groupby(contexts)
        rows = grouped.count()
        variances = (grouped.var(ddof=0) * rows + PRIOR_ROWS * self.variance_) / (rows + PRIOR_ROWS)
        return grouped.sum() / (rows + PRIOR_ROWS), variances**0.5


class ContextualExpander(Encoded):
    """The features, then the context as indicators or splines, then their products.

    The products let a linear model give a feature another weight in each context. They are zero for a
    context that `fit` did not see, which leaves the shared weights.

    Parameters
    ----------
    context : the context's columns.
    """

    def _learn(self, features: np.ndarray, frame: pd.DataFrame, y: Any) -> None:
        self.basis_ = NumericEncoder(frame[self.context_], self.gradual_, curved=True)

    def _apply(self, features: np.ndarray, frame: pd.DataFrame) -> np.ndarray:
        basis = self.basis_(frame)
        return np.hstack([features, basis, *(features * term[:, None] for term in basis.T)])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The features' names, then the context's, then those of their products."""
        features, terms = super().get_feature_names_out(), self.basis_.names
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

    def _learn(self, features: np.ndarray, frame: pd.DataFrame, y: Any) -> None:
        if y is None:
            raise InputError("ContextualWeighter requires y to be passed, but the target y is None")
        self.edges_ = {name: quantile_edges(numbers_in(frame[name]), BINS) for name in self.gradual_}
        values, contexts = pd.DataFrame(features), self._contexts(frame)
        labels = pd.factorize(as_labels(y, len(frame)))[0]
        in_context = values.groupby(contexts).transform("mean")
        between = (values.groupby([contexts, labels]).transform("mean") - in_context) ** 2
        within = (values - values.groupby(labels).transform("mean")) ** 2
        local = [each.groupby(contexts).sum() + PRIOR_ROWS * each.mean() for each in (between, within)]
        # The floor bounds the weight of a feature that the class determines.
        floor = 0.01 * (within.groupby(contexts).count() + PRIOR_ROWS)
        self.weights_ = _unit(local[0] / (local[1] + floor))
        self.pooled_weights_ = _unit((between.mean() / (within.mean() + 0.01)).to_frame().T).iloc[0]

    def _apply(self, features: np.ndarray, frame: pd.DataFrame) -> np.ndarray:
        return features * self.weights_.reindex(self._contexts(frame)).fillna(self.pooled_weights_).to_numpy()

    def _contexts(self, frame: pd.DataFrame) -> np.ndarray:
        cut = {name: np.searchsorted(edges, numbers_in(frame[name])) for name, edges in self.edges_.items()}
        return keys(frame.assign(**cut), self.context_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _unit(ratios: pd.DataFrame) -> pd.DataFrame:
    ratios = ratios + _TINY
    return ratios.div(ratios.mean(axis=1), axis=0) ** 0.5
