"""Where EP can be trusted: its error against enumeration and NUTS, by strength, scope size and class count."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from comparisons.data import tasks
from pp_scope import Network, Posterior, ScopeClassifier, infer
from pp_scope.audit import audit

STRENGTHS = (0.5, 1.0, 2.0, 4.0, 8.0)
#: (classes, rows) that can be enumerated, each drawn with many seeds.
TINY, TINY_SEEDS = ((2, 8), (2, 16), (3, 9), (4, 8)), 6
#: The separation of the classes in the synthetic global scores, in units of their noise.
EVIDENCE = {"timid": 0.3, "clear": 2.0}
#: (suite or "synthetic", classes, rows) for NUTS. A suite gives a seeded sample of its first task's scope.
SAMPLED = (
    *((source, 2, 30) for source in ("reuters", "webkb", "youtube", "amazon", "newsgroups")),
    *((source, 2, 100) for source in ("reuters", "webkb", "youtube", "amazon", "newsgroups", "synthetic")),
    *((source, 4, 100) for source in ("reuters-4", "webkb-4", "synthetic")),
    ("synthetic", 8, 100),
    *((source, 2, 350) for source in ("reuters", "youtube", "amazon", "synthetic")),
    ("newsgroups", 2, 1000),
)
#: A map needs less precision than a verdict: half an audit's draws, and a looser R-hat.
DRAWS, MAX_R_HAT = 500, 1.05


def synthetic(n_classes: int, n_rows: int, evidence: float, seed: int) -> Network:
    """Unit rows of about 12 words, each three times as likely in its own class, with noisy global logits."""
    rng, n_words = np.random.default_rng(seed), 30 + 2 * n_rows
    labels, leaning = rng.integers(n_classes, size=n_rows), np.arange(n_words) % n_classes
    rates = np.where(labels[:, None] == leaning, 3.0, 1.0) / np.sqrt(1 + np.arange(n_words))
    words = rng.random(rates.shape) < 12 * rates / rates.sum(axis=1, keepdims=True)
    words = words[:, words.sum(axis=0) > 1]
    features = words / np.sqrt(np.maximum(words.sum(axis=1, keepdims=True), 1))
    # These are the true log-likelihoods of a unit-variance signal, so the global model is calibrated.
    logits = evidence * (evidence * np.eye(n_classes)[labels] + rng.standard_normal((n_rows, n_classes)))
    return Network(logits, features, centre=True, intercept_variance=2 / (n_classes * n_rows))


def real(suite: str, n_rows: int) -> Network:
    task = tasks(suite)[0]
    scope = task.scope.sample(min(n_rows, len(task.scope)), random_state=0)
    model = ScopeClassifier(strength=1.0).fit(task.train["text"], task.train["label"])
    return model.adapt(scope["text"]).network


def networks() -> Iterator[tuple[str, Network]]:
    for (n_classes, n_rows), name, seed in product(TINY, EVIDENCE, range(TINY_SEEDS)):
        yield f"synthetic, {name}", synthetic(n_classes, n_rows, EVIDENCE[name], seed)
    for source, n_classes, n_rows in SAMPLED:
        yield source, synthetic(n_classes, n_rows, 1.0, 0) if source == "synthetic" else real(source, n_rows)


def timed(network: Network, method: str) -> tuple[Posterior, float]:
    began = time.process_time()
    return infer(network, method), time.process_time() - began


def measure(network: Network) -> tuple[Posterior, Posterior, dict[str, Any]]:
    """EP's answer, the reference's, and what else was seen."""
    infer(network)  # compile
    ep, ep_seconds = timed(network, "ep")
    if (network.n_classes, network.n_rows) in TINY:
        reference, seconds = timed(network, "exact")
        return ep, reference, {"ep_seconds": ep_seconds, "seconds": seconds, "mixed": True}
    began = time.process_time()
    result = audit(network, posterior=ep, draws=DRAWS)
    seconds = (time.process_time() - began) * result.seconds["nuts"] / sum(result.seconds.values())
    modes = result.modes().query("not negligible")
    mixed = result.evidence.checks[0].value <= MAX_R_HAT and (len(modes) == 1 or modes["entries"].min() >= 10)
    seen = {"ep_seconds": ep_seconds, "seconds": seconds, "mixed": bool(mixed)}
    return ep, result.evidence.nuts, seen
