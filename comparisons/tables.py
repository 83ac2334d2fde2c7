"""Synthetic expense tables, in which every company has its own merchants and cost centres."""

from __future__ import annotations

import numpy as np
import pandas as pd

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


def company(name: str, rows: int, rng: np.random.Generator, loyalty: float = 0.9) -> pd.DataFrame:
    """Subject, note, channel and amount are weak evidence that all companies share. Centres mean nothing.

    ``loyalty`` is how often a row's merchant is one of its label's own, rather than any at all.
    """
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
