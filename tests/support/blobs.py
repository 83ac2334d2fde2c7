"""Synthetic measurements: four classes in eight columns, which each scope shifts."""

from functools import cache

import numpy as np
import pandas as pd

from pp_scope import ScopeClassifier, TagClassifier

COLUMNS = [f"x{column}" for column in range(8)]
ROWS = 120


@cache
def blobs(seed, spread=2.0, shift=1.8):
    """Four training scopes as X, y and scopes; and a new scope's rows and labels. The noise has unit variance."""
    rng = np.random.default_rng(seed)
    centres, y = rng.normal(20, spread, (4, 8)), rng.integers(4, size=5 * ROWS)
    X = centres[y] + np.repeat(rng.normal(0, shift, (5, 8)), ROWS, axis=0) + rng.normal(size=(len(y), 8))
    X, scopes = pd.DataFrame(X, columns=COLUMNS), np.repeat(["north", "south", "east", "west"], ROWS)
    return X[:-ROWS], y[:-ROWS], scopes, X[-ROWS:].reset_index(drop=True), y[-ROWS:]


def tags_of(labels):
    """Two tags, whose four combinations are the classes."""
    return np.column_stack([labels % 2, labels // 2]).astype(bool)


@cache
def model(seed, **shape):
    return ScopeClassifier().fit(*blobs(seed, **shape)[:3])


@cache
def tagger(seed):
    X, y, scopes, *_ = blobs(seed)
    return TagClassifier().fit(X, tags_of(y), scopes)
