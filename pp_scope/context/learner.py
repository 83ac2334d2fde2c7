"""The learner that the paper proposes: identify the context, then manage it."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import product
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import ClassifierMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, ParameterGrid, StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from pp_scope.context.analysis import DEFAULT_LEVEL, identify
from pp_scope.context.encoders import ReadsTables, is_gradual, keys, named
from pp_scope.context.findings import ContextAnalysis
from pp_scope.context.strategies import ContextualExpander, ContextualNormaliser, ContextualWeighter, Encoded
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.labels import as_labels, encode_labels, encode_scopes
from pp_scope.learning.regression import penalty

#: From the simplest on: a tie in validation goes to the earlier one.
STRATEGIES = {
    "plain": Encoded(),
    "drop": Encoded(),
    "centre": ContextualNormaliser(scale=False),
    "normalise": ContextualNormaliser(),
    "weight": ContextualWeighter(),
    "expand": ContextualExpander(),
}
MAX_CONTEXTS = 3
MIN_ACROSS = 5  # a context with fewer values is unlikely to bring new ones

Split = tuple[np.ndarray, np.ndarray]


@dataclass(repr=False, eq=False)
class ContextClassifier(ClassifierMixin, ReadsTables):
    """Identifies the context, then picks a strategy for it and tunes ``estimator``, all by validation.

    Using every column as it is ("plain") is always among the choices, and wins ties.

    Parameters
    ----------
    estimator, param_grid : a classifier and its settings to try. By default, logistic regression over C.
    context : None to identify it; or its columns, by name or position.
    validation : "across" holds out whole contexts, to prepare for new ones; "within" holds out rows of each.
        "auto" is "across" if a discrete context has five values or more.
    cv : the number of folds.
    level, budget : for `identify`.
    random_state : a seed for the analysis and the folds.
    n_jobs : the number of processes that share the validation.

    Attributes
    ----------
    analysis_ : what `identify` found, or None if the context was given.
    context_, strategy_, best_params_ : the choice. The strategy is "drop", "centre", "normalise", "weight" or
        "expand"; or "plain", whose context is empty.
    validation_ : "across" or "within".
    results_ : a DataFrame of every choice's validation accuracy.
    pipeline_ : the chosen transformer and classifier, fitted on all rows.
    """

    estimator: Any = None
    param_grid: Mapping[str, Sequence[Any]] | None = None
    _: KW_ONLY
    context: Any = None
    validation: Literal["auto", "across", "within"] = "auto"
    cv: int = 5
    level: float = DEFAULT_LEVEL
    budget: int = 20_000
    random_state: int = 0
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """``groups`` marks dependent rows: the analysis reads one of each; folds of rows keep them whole."""
        if self.validation not in ("auto", "across", "within"):
            raise InputError(f"validation must be auto, across or within; got {self.validation!r}")
        frame = self._frame(X, reset=True)
        self.classes_, _ = encode_labels(labels := as_labels(y, len(frame)))
        if groups is not None and (groups := encode_scopes(groups, len(frame))).min() < 0:
            raise InputError("groups has blank cells")
        self.analysis_ = self._analyse(frame, labels, groups) if self.context is None else None
        contexts = _candidates(self.analysis_, frame) if self.analysis_ else [named(frame, self.context)]
        self.columns_ = list(self.analysis_.features if self.analysis_ else frame)
        frame = frame[self.columns_]

        choices = [([], "plain"), *product(filter(None, contexts), list(STRATEGIES)[1:])]
        transformers = [clone(STRATEGIES[name]).set_params(context=context) for context, name in choices]
        settings = ParameterGrid(self.param_grid or {})
        if self.estimator is None and not self.param_grid:
            settings = list(map(penalty, (0.1, 1, 10)))
        learners = [clone(self._learner()).set_params(**each) for each in settings]
        splits = self._splits(frame, labels, contexts, groups)
        accuracy = Parallel(self.n_jobs)(
            delayed(_validate)(transformer, learners, frame, labels, splits) for transformer in transformers
        )
        tried = [(*choice, each) for choice, each in product(choices, settings)]
        self.results_ = pd.DataFrame(tried, columns=["context", "strategy", "params"]).assign(
            accuracy=np.ravel(accuracy)
        )
        self.context_, self.strategy_, self.best_params_ = tried[best := np.argmax(accuracy)]
        self.pipeline_ = make_pipeline(*list(product(transformers, learners))[best]).fit(frame, labels)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Pass all the rows of a new context together: normalising reads its mean and spread from them."""
        return self._call("predict", X)

    @available_if(lambda self: hasattr(self._learner(), "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """The chosen classifier's probabilities; see `predict`."""
        return self._call("predict_proba", X)

    @available_if(lambda self: hasattr(self._learner(), "decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """The chosen classifier's scores; see `predict`."""
        return self._call("decision_function", X)

    def _call(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self, "pipeline_")
        return getattr(self.pipeline_, method)(self._frame(X)[self.columns_])

    def _learner(self) -> Any:
        return LogisticRegression(max_iter=2000) if self.estimator is None else self.estimator

    def _analyse(self, frame: pd.DataFrame, labels: np.ndarray, groups: np.ndarray | None) -> ContextAnalysis:
        group = [] if groups is None else ["(group)"]
        table = frame.assign(**{"(class)": labels}, **dict.fromkeys(group, groups))
        return identify(
            table,
            "(class)",
            level=self.level,
            group=group,
            ignore=group,
            budget=self.budget,
            seed=self.random_state or 0,
        )

    def _splits(
        self, frame: pd.DataFrame, labels: np.ndarray, contexts: list[list[str]], groups: np.ndarray | None
    ) -> list[Split]:
        """One set of folds serves every choice, so that their scores compare."""
        values = frame[[name for name in sorted(set().union(*contexts)) if not is_gradual(frame[name])]].nunique()
        if self.validation == "across" and values.empty:
            raise InputError('validation="across" needs a discrete context, and none was found or given')
        across = self.validation == "across" or (self.validation == "auto" and values.max() >= MIN_ACROSS)
        self.validation_ = "across" if across else "within"
        if across:
            splitter, groups = GroupKFold, keys(frame[[values.idxmax()]])
        else:
            splitter = partial(
                StratifiedKFold if groups is None else StratifiedGroupKFold,
                shuffle=True,
                random_state=self.random_state,
            )
        most = max(Counter(labels).values()) if groups is None else len(set(groups))
        try:
            splits = list(splitter(min(self.cv, most)).split(frame, labels, groups))
        except ValueError as error:
            raise InputError(f"the rows cannot be cut into cv={self.cv} folds: {error}") from None
        if not (usable := [(train, test) for train, test in splits if len(test) and len(set(labels[train])) > 1]):
            raise InputError("no validation fold leaves two classes to train on")
        return usable


def _candidates(analysis: ContextAnalysis, frame: pd.DataFrame) -> list[list[str]]:
    """The likeliest contexts one by one, then the first two together. Some feature must be left beside each.

    A column that is primary can be context too, as a site is when class mixes differ. Only validation tells.
    """
    partners = Counter(each.context for each in analysis.sensitive)
    discrete = [name for name, _ in partners.most_common() if not is_gradual(frame[name])]
    contextual = sorted(analysis.with_role("contextual"), key=lambda name: -partners[name])
    ranked = [shift.context for shift in analysis.shifts]
    ranked += [*filter(contextual.__contains__, discrete), *discrete[:1], *contextual, *discrete]
    names = list(dict.fromkeys(ranked))[:MAX_CONTEXTS]
    contexts = [[name] for name in names] + [names[:2]] * (len(names) > 1)
    return [context for context in contexts if len(context) < len(analysis.features)]


def _validate(
    transformer: Encoded, learners: list[Any], frame: pd.DataFrame, labels: np.ndarray, splits: list[Split]
) -> np.ndarray:
    """Each learner's accuracy on the held-out rows. A fold is transformed once for all of them."""
    right = []
    for train, test in splits:
        with warnings.catch_warnings(action="ignore", category=ScopeWarning):  # Small contexts show in the score.
            fitted = transformer.fit_transform(frame.iloc[train], labels[train])
            held_out = transformer.transform(frame.iloc[test])
        right.append([clone(each).fit(fitted, labels[train]).predict(held_out) == labels[test] for each in learners])
    return np.hstack(right).mean(axis=1)
