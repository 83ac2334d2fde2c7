"""Synthetic recordings: three gestures, each held for a while, on five sensors that sit differently on each wearer."""

import numpy as np

GESTURES = np.array(["fist", "open", "point"])
PATTERNS = 3.0 * np.array([[1, 0, 0, 1, 0], [0, 1, 0, 1, 1], [0, 0, 1, 0, 1]])
HELD = 10


def wearer(seed, rows=300, shift=None):
    """X in single precision, and y. As in a true recording, a row's noise carries over into the next."""
    rng, labels = np.random.default_rng(seed), np.arange(rows) // HELD % 3
    shift = rng.normal(0, 1.5, 5) if shift is None else shift
    noise = rng.normal(0, 0.6, (rows + 1, 5))
    X = 20 + (PATTERNS + rng.normal(0, 0.4, PATTERNS.shape))[labels] + shift + noise[1:] + noise[:-1]
    return X.astype(np.float32), GESTURES[labels]


def training(rows=120):
    """X, y and the scopes of four wearers."""
    X, y = map(np.concatenate, zip(*(wearer(seed, rows) for seed in range(4)), strict=True))
    return X, y, np.repeat(np.arange(4), rows)


def new_wearer(rows=300):
    """The band is turned so that a fist lies halfway to where an open hand was."""
    return wearer(9, rows, (PATTERNS[1] - PATTERNS[0]) / 2)


def error(proba, y):
    return np.mean(GESTURES[proba.argmax(axis=1)] != y)
