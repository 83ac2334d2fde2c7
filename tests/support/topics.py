"""Synthetic texts of any number of classes. Each class has words that all scopes share, and words of each scope."""

from functools import cache

import numpy as np
import pandas as pd


def topic_rows(scope, counts, seed, shared=0.12, own=0.3, decoys=0.0):
    """``counts`` gives each class's rows. ``decoys`` is the rate of words of topics that ignore the classes."""
    rng, rows = np.random.default_rng(seed), []
    for label in np.repeat(np.arange(len(counts)), counts):
        decoy = rng.integers(len(counts))
        kinds = rng.choice(4, 12, p=[shared, own, decoys, 1 - shared - own - decoys])
        # A shared word is another class's one time in five, so the flat model is never perfect.
        cues = np.where(rng.random(12) < 0.2, rng.integers(len(counts), size=12), label)
        sources = [[("cue", cue, 8), (scope, label, 12), (f"{scope}!", decoy, 6), ("", 0, 60)] for cue in cues]
        words = [
            word(*source[kind][:2], rng.integers(source[kind][2])) for source, kind in zip(sources, kinds, strict=True)
        ]
        rows.append({"scope": scope, "text": " ".join(words), "label": f"c{label:03}"})
    return pd.DataFrame(rows).sample(frac=1, random_state=seed, ignore_index=True)


@cache
def word(*key):
    """Letters that say nothing of the key, so that spelling is no help."""
    number = int(pd.util.hash_array(np.array([repr([str(part) for part in key])], object))[0])
    return "".join(chr(97 + number // 26**place % 26) for place in range(8))


def training_scopes(counts, **rates):
    return pd.concat([topic_rows(name, counts, seed, **rates) for seed, name in enumerate("abc")], ignore_index=True)


def error(labels, rows):
    return np.mean(labels != rows["label"].to_numpy())


def mends_beyond_chance(scope, rows):
    """Whether adapting mends more rows than it breaks, by three standard errors of McNemar's test."""
    was, now = (labels == rows["label"].to_numpy() for labels in (scope.flat_labels, scope.labels))
    mended, broken = (now & ~was).sum(), (was & ~now).sum()
    return mended - broken > 3 * np.sqrt(mended + broken)
