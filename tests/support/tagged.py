"""Synthetic tickets with tags. Each scope has words of its own for each tag, and `refund` comes only with `billing`."""

import zlib
from functools import cache

import numpy as np
import pandas as pd

from pp_scope import TagClassifier

TAGS = ["billing", "login", "outage", "refund"]
RATES = np.array([0.4, 0.3, 0.08, 0.4])


def word(tag, number, scope=""):
    """Spelling tells nothing. A scope's own words begin with n."""
    return f"{'n' if scope else 't'}{zlib.crc32(f'{tag} {number} {scope}'.encode()):x}"


def tickets(scope, rows=120, seed=0):
    random = np.random.default_rng([seed, *scope.encode()])
    has = random.random((rows, 4)) < RATES
    has[:, 3] &= has[:, 0]
    texts = []
    for row in has:
        words = [f"w{each}" for each in random.integers(60, size=6)]
        for tag in np.array(TAGS)[row]:
            words += [word(tag, each) for each in random.integers(6, size=random.binomial(2, 0.7))]
            words += [word(tag, each, scope) for each in random.integers(3, size=2)]
        texts.append(" ".join(random.permutation(words)))
    tags = [np.array(TAGS)[row].tolist() for row in has]
    return pd.DataFrame({"id": [f"{scope}-{row}" for row in range(rows)], "text": texts, "tags": tags, "scope": scope})


def training():
    return pd.concat(map(tickets, "abc"), ignore_index=True)


def indicator(lists):
    return np.array([[tag in row for tag in TAGS] for row in lists])


@cache
def model():
    rows = training()
    return TagClassifier().fit(rows["text"], rows["tags"], scopes=rows["scope"])
