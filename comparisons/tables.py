"""Synthetic expense tables, in which every company has its own merchants and cost centres."""

from __future__ import annotations

import sys

import numpy as np
import pandas as pd

from comparisons import results
from pp_scope import ScopeClassifier

LABELS = np.array(["meals", "supplies", "travel"])
CUES = np.array(
    [
        ["lunch", "dinner", "coffee", "catering"],
        ["paper", "toner", "cables", "folders"],
        ["taxi", "flight", "hotel", "parking"],
    ]
)
FILLERS = ["for", "the", "team", "client", "monday", "office", "visit", "receipt", "card", "urgent"]
MERCHANTS = 8  # for each label, in each company
COLUMNS = ["subject", "note", "merchant", "centre", "channel", "amount"]
#: How often a row's merchant is one of its label's own, rather than any at all.
LOYALTIES = (0.9, 0.6, 0.0)
REPEATS, COMPANIES, ROWS = 5, 3, 400


def company(name: str, rows: int, rng: np.random.Generator, loyalty: float = 0.9) -> pd.DataFrame:
    """Subject, note, channel and amount are weak evidence that all companies share. Centres mean nothing."""
    labels = rng.choice(3, rows, p=rng.dirichlet([20] * 3))

    def blurred(fidelity: float) -> np.ndarray:
        return np.where(rng.random(rows) < fidelity, labels, rng.integers(3, size=rows))

    def texts(fidelity: float) -> list[str]:
        cues = CUES[blurred(fidelity), rng.integers(CUES.shape[1], size=rows)]
        return [" ".join([cue, *rng.choice(FILLERS, 4)]) for cue in cues]

    merchants = rng.permutation(3 * MERCHANTS).reshape(3, -1)
    merchant = merchants[blurred(loyalty), rng.integers(MERCHANTS, size=rows)]
    table = {
        "subject": texts(0.4),
        "note": texts(0.3),
        "merchant": [f"{name}-m{number}" for number in merchant],
        "centre": [f"{name}-c{number}" for number in rng.integers(10, size=rows)],
        "channel": np.array(["card", "invoice", "online"])[blurred(0.2)],
        "amount": np.exp(rng.normal(3 + 0.3 * labels, 0.7)).round(2),
    }
    return pd.DataFrame(table | {"scope": name, "label": LABELS[labels]})


def measure(loyalty: float) -> dict[str, list[float]]:
    errors: dict[str, list[float]] = {"flat": [], "adapted": []}
    for seed in range(REPEATS):
        rng = np.random.default_rng(seed)
        companies = [company(f"c{number}", ROWS, rng, loyalty) for number in range(2 * COMPANIES)]
        train = pd.concat(companies[:COMPANIES])
        model = ScopeClassifier().fit(train[COLUMNS], train["label"], train["scope"])
        for new in companies[COMPANIES:]:
            scope = model.adapt(new[COLUMNS])
            errors["flat"].append(round(100 * float(np.mean(scope.flat_labels != new["label"])), 2))
            errors["adapted"].append(round(100 * float(np.mean(scope.labels != new["label"])), 2))
    print(f"loyalty {loyalty}: done", file=sys.stderr)
    return errors


def publish() -> None:
    rows = []
    for loyalty, errors in results.load("tables")["errors"].items():
        flat, adapted = np.array(errors["flat"]), np.array(errors["adapted"])
        rows.append([loyalty, flat.mean(), adapted.mean(), f"{(adapted < flat).sum()} of {len(flat)}"])
    header = ["Loyalty", "Flat error, %", "Adapted error, %", "Scopes improved"]
    results.publish("measurements/field.md", "tables", results.table(header, rows))


if __name__ == "__main__":
    results.command("tables", __doc__, lambda: {"errors": {str(each): measure(each) for each in LOYALTIES}}, publish)
