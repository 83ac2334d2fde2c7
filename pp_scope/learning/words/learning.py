"""Learn how to adapt to words from held-out training scopes, as the paper does from its validation scope."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Integers
from pp_scope.features.weighting import FeatureMap
from pp_scope.learning.default.experience import Approach, Experience, averaged, candidates, drift, support
from pp_scope.learning.default.held_out import with_trials
from pp_scope.learning.flat.fitting import HeldOutLogits
from pp_scope.learning.recipe import Evidence, Training
from pp_scope.learning.words.offsets import OffsetSearch
from pp_scope.learning.words.planner import WordPlanner
from pp_scope.learning.words.survey import Survey, Vocabulary
from pp_scope.network import Floats


def learn_approach(training: Training, scopes: list[HeldOutLogits], planner: WordPlanner) -> Experience:
    """The planner's experience, with what the offset search forecasts for each candidate on these scopes."""
    rules, labels = planner.rules, training.labels
    surveys, searches, supports, drifts = [], [], [], []
    with training.progress("Adapting to held-out scopes", len(scopes)) as advance:
        for held in scopes:
            seen, search = _searched(training, held, planner)
            surveys.append(seen)
            searches.append(search)
            supports.append(
                [support(_forecast(held, search, way), labels[held.rows], rules) for way in candidates(rules)]
            )
            counts = np.bincount(labels[held.rows], minlength=training.n_classes).astype(float)
            drifts.append(drift(counts, np.bincount(labels) - counts))
            advance(1)
    total = np.sum(supports, axis=0)
    # Each scope is adapted as the others advise, so that its error is one that a new scope could have.
    adapted = [
        _forecast(held, search, averaged(total - supports[place], np.delete(drifts, place), rules))
        for place, (held, search) in enumerate(zip(scopes, searches, strict=True))
    ]
    experience = with_trials(planner.experience, scopes, adapted, labels, rules)
    own = {"novelty": [seen.novelty or 0.0 for seen in surveys], "passage": [bool(seen.passage) for seen in surveys]}
    trials = experience.trials | {name: np.array(values) for name, values in own.items()}
    return replace(experience, approach=averaged(total, np.array(drifts), rules), trials=trials)


def as_new(training: Training, held: Integers, whole: WordPlanner) -> tuple[FeatureRows, WordPlanner, FeatureMap]:
    """The held-out rows, and the planner and the trained features that there would be had training lacked them."""
    rows = training.rows.take(held)
    rest = {key: _without(vocabulary, rows, key) for key, vocabulary in whole.vocabulary.items()}
    experience = replace(whole.experience, training_rows=len(training.labels) - rows.n_rows)
    planner, parts = WordPlanner(whole.rules, experience, rest), whole.flat.features.parts if whole.flat else ()
    trained = FeatureMap(tuple(replace(part, names=part.names[rest[part.block].counts > 0]) for part in parts))
    return rows, planner, trained


def _searched(training: Training, held: HeldOutLogits, whole: WordPlanner) -> tuple[Survey, OffsetSearch | None]:
    rows, planner, trained = as_new(training, held.rows, whole)
    seen = planner.survey(rows)
    return seen, planner.couple(Evidence(training.settings, rows, held.logits), seen, held.logits, trained)[1]


def _without(whole: Vocabulary, rows: FeatureRows, key: str) -> Vocabulary:
    block, counts = rows.blocks[key], whole.counts.copy()
    places = whole.names.get_indexer(block.names)
    counts[places[places >= 0]] -= block.row_counts[places >= 0]
    return Vocabulary(whole.names, np.maximum(counts, 0))


def _forecast(held: HeldOutLogits, search: OffsetSearch | None, approach: Approach) -> Floats:
    if search is None:
        return held.logits
    inside = search.network.row_weights[:, None] > 0
    return np.where(inside, search.run(approach).forecast.T / search.sharpening, held.logits)
