"""The learner that the paper proposes: identify the context, then manage it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import ClassifierMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, ParameterGrid, StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from pp_scope.context.analysis import DEFAULT_LEVEL, identify
from pp_scope.context.encoders import as_frame, is_gradual, keys, named
from pp_scope.context.findings import ContextAnalysis
from pp_scope.context.strategies import (
    ContextualExpander,
    ContextualNormaliser,
    ContextualWeighter,
    Encoded,
    ReadsTables,
)
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.labels import as_labels, encode_labels, encode_scopes
from pp_scope.learning.regression import penalty

#: From the simplest on: a tie in validation goes to the earlier one.
STRATEGIES = {
    "drop": Encoded(),
    "centre": ContextualNormaliser(scale=False),
    "normalise": ContextualNormaliser(),
    "weight": ContextualWeighter(),
    "expand": ContextualExpander(),
}
MAX_CONTEXTS = 3
MIN_ACROSS = 5  # a context with fewer values is unlikely to bring new ones

Split = tuple[np.ndarray, np.ndarray]


class ContextClassifier(ClassifierMixin, ReadsTables):
    """Identifies the context, then picks a strategy for it and tunes ``estimator``, all by validation.

    Using every column as it is ("plain") is always among the choices, and wins ties.

    Parameters
    ----------
    estimator, param_grid : a classifier and its settings to try. By default, logistic regression over C.
    context : None to identify it; or its columns, by name or position.
    strategies : any of "drop", "centre", "normalise", "weight" and "expand". By default, all.
    validation : "across" holds out whole contexts, to prepare for new ones; "within" holds out rows of each.
        "auto" is "across" if a discrete context has five values or more.
    cv : the number of folds.
    level, budget : for `identify`.
    random_state : a seed for the analysis and the folds.
    n_jobs : the number of processes that share the validation.

    Attributes
    ----------
    analysis_ : what `identify` found, or None if the context was given.
    context_, strategy_, best_params_ : the choice. The context is empty for "plain".
    validation_ : "across" or "within".
    results_ : a DataFrame of every choice's validation accuracy.
    pipeline_ : the chosen transformer and classifier, fitted on all rows.
    """

    def __init__(
        self,
        estimator: Any = None,
        param_grid: Mapping[str, Sequence[Any]] | None = None,
        *,
        context: Any = None,
        strategies: Sequence[str] = tuple(STRATEGIES),
        validation: Literal["auto", "across", "within"] = "auto",
        cv: int = 5,
        level: float = DEFAULT_LEVEL,
        budget: int = 20_000,
        random_state: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.context = context
        self.strategies = strategies
        self.validation = validation
        self.cv = cv
        self.level = level
        self.budget = budget
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """``groups`` marks dependent rows: the analysis reads one of each; folds of rows keep them whole."""
        if y is None:
            raise InputError("ContextClassifier requires y to be passed, but the target y is None")
        if isinstance(self.strategies, str) or not set(self.strategies) <= set(STRATEGIES):
            raise InputError(f"strategies must list some of {', '.join(STRATEGIES)}; got {self.strategies!r}")
        if self.validation not in ("auto", "across", "within"):
            raise InputError(f"validation must be auto, across or within; got {self.validation!r}")
        if not isinstance(self.cv, int | np.integer) or self.cv < 2:
            raise InputError(f"cv must be a number of folds, 2 or more; got {self.cv!r}")
        frame = as_frame(self, X, reset=True)
        labels = as_labels(y, len(frame))
        self.classes_, codes = encode_labels(labels)
        if groups is not None and ((groups := encode_scopes(groups, len(frame))) < 0).any():
            raise InputError("groups has blank cells")
        self.analysis_ = self._analyse(frame, codes, groups) if self.context is None else None
        contexts = _candidates(self.analysis_, frame) if self.analysis_ else [named(frame, self.context)]
        self.columns_ = [name for name in frame if not self.analysis_ or name not in self.analysis_.excluded]
        frame = frame[self.columns_]

        choices: list[tuple[list[str], str]] = [([], "plain")]
        choices += [(context, name) for context in contexts if context for name in self.strategies]
        settings = list(ParameterGrid(self.param_grid or {}))
        if self.estimator is None and not self.param_grid:
            settings = [penalty(C) for C in (0.1, 1.0, 10.0)]
        learners = [clone(self._learner()).set_params(**each) for each in settings]
        splits = self._splits(frame, codes, contexts, groups)
        correct = Parallel(self.n_jobs)(
            delayed(_validate)(_transformer(*choice), learners, frame, labels, splits) for choice in choices
        )
        accuracy = np.array(correct) / sum(len(held_out) for _, held_out in splits)
        self.results_ = pd.DataFrame(
            [(*choices[i], settings[j], accuracy[i, j]) for i, j in np.ndindex(accuracy.shape)],
            columns=["context", "strategy", "params", "accuracy"],
        )
        choice, setting = np.unravel_index(accuracy.argmax(), accuracy.shape)
        (self.context_, self.strategy_), self.best_params_ = choices[choice], settings[setting]
        steps = [("context", _transformer(*choices[choice])), ("classifier", clone(learners[setting]))]
        self.pipeline_ = Pipeline(steps).fit(frame, labels)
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
        return getattr(self.pipeline_, method)(as_frame(self, X, reset=False)[self.columns_])

    def _learner(self) -> Any:
        return LogisticRegression(max_iter=2000) if self.estimator is None else self.estimator

    def _analyse(self, frame: pd.DataFrame, labels: np.ndarray, groups: np.ndarray | None) -> ContextAnalysis:
        label, group = (next(n for i in range(99) if (n := base + "_" * i) not in frame) for base in ("class", "group"))
        grouping = {} if groups is None else {group: groups}
        return identify(
            frame.assign(**{label: self.classes_.astype(str)[labels]}, **grouping),
            label,
            level=self.level,
            group=list(grouping),
            ignore=list(grouping),
            budget=self.budget,
            seed=self.random_state or 0,
        )

    def _splits(
        self, frame: pd.DataFrame, labels: np.ndarray, contexts: list[list[str]], groups: np.ndarray | None
    ) -> list[Split]:
        """One set of folds serves every choice, so that their scores compare."""
        discrete = {name for context in contexts for name in context if not is_gradual(frame[name])}
        units = max((keys(frame, [name]) for name in sorted(discrete)), key=lambda k: len(set(k)), default=())
        values = len(set(units))
        if self.validation == "across" and values < 2:
            raise InputError('validation="across" needs a discrete context, and none was found or given')
        across = self.validation == "across" or (self.validation == "auto" and values >= MIN_ACROSS)
        self.validation_ = "across" if across else "within"
        if across:
            splits = GroupKFold(min(self.cv, values)).split(frame, labels, units)
        else:
            most = np.bincount(labels).max() if groups is None else min(np.bincount(labels).max(), groups.max() + 1)
            if most < 2:
                raise InputError("validation needs at least two groups, and two rows of some class")
            splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
            folds = splitter(min(self.cv, most), shuffle=True, random_state=self.random_state)
            splits = folds.split(frame, labels, groups)
        usable = [(train, test) for train, test in splits if len(test) and len(set(labels[train])) > 1]
        if not usable:
            raise InputError("no validation fold leaves two classes to train on")
        return usable


def _candidates(analysis: ContextAnalysis, frame: pd.DataFrame) -> list[list[str]]:
    """The likeliest contexts one by one, then the first two together if that says more than either.

    A column that is primary can be context too, as a site is when class mixes differ. Only validation tells.
    """
    shifting = [shift.context for shift in analysis.shifts]
    partners = pd.Series([each.context for each in analysis.sensitive], dtype=object).value_counts()
    discrete = [name for name in partners.index if not is_gradual(frame[name])]
    contextual = sorted(analysis.with_role("contextual"), key=lambda name: -partners.get(name, 0))
    ranked = [
        *shifting,
        *(name for name in contextual if name in discrete),
        *discrete[:1],
        *contextual,
        *discrete,
    ]
    names = list(dict.fromkeys(ranked))[: MAX_CONTEXTS if len(analysis.features) > 1 else 0]
    contexts = [[name] for name in names]
    pair = names[:2]
    if len(pair) == 2 < len(analysis.features):
        nested = len(set(keys(frame, pair))) == max(len(set(keys(frame, [name]))) for name in pair)
        if not nested or any(is_gradual(frame[name]) for name in pair):
            contexts.append(pair)
    return contexts


def _transformer(context: list[str], strategy: str) -> Encoded:
    return clone(STRATEGIES.get(strategy, Encoded())).set_params(context=context)


def _validate(
    transformer: Encoded, learners: list[Any], frame: pd.DataFrame, labels: np.ndarray, splits: list[Split]
) -> np.ndarray:
    """How many held-out rows each learner gets right. A fold is transformed once for all of them."""
    correct = np.zeros(len(learners))
    for train, test in splits:
        with warnings.catch_warnings(action="ignore", category=ScopeWarning):  # small contexts show in the score
            fitted, held_out = (
                transformer.fit_transform(frame.iloc[train], labels[train]),
                transformer.transform(frame.iloc[test]),
            )
        for index, learner in enumerate(learners):
            correct[index] += (clone(learner).fit(fitted, labels[train]).predict(held_out) == labels[test]).sum()
    return correct
