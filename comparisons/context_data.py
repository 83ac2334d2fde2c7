"""Tables with a known answer, mostly synthetic, for the context comparisons and tests."""

from __future__ import annotations

from itertools import product

import numpy as np
import pandas as pd

from comparisons.data import DATA

Generator = np.random.Generator


def public_table(name: str) -> pd.DataFrame:
    path = DATA / "tables" / f"{name}.csv"
    if not path.exists():
        raise SystemExit(f"{path} is missing; set PP_SCOPE_DATA to the folder that holds the data sets")
    return pd.read_csv(path)


def table_2() -> pd.DataFrame:
    """The distribution of Turney's example, in which X3 is a fair coin."""
    halves = [0.03, 0.08, 0.07, 0.07, 0.07, 0.07, 0.03, 0.08]
    return pd.DataFrame(product((0, 1), repeat=4), columns=["Y", "X1", "X2", "X3"]).assign(p=np.repeat(halves, 2))


def table_2_draws(rng: Generator, rows: int) -> pd.DataFrame:
    return table_2().sample(rows, replace=True, weights="p", random_state=rng).drop(columns="p")


def noise(rng: Generator, rows: int, values: list[int], classes: int = 2) -> pd.DataFrame:
    """Independent columns with these numbers of unevenly likely values; 0 is a Gaussian measurement."""

    def column(count: int) -> np.ndarray:
        return rng.choice(count, rows, p=rng.dirichlet([3] * count)) if count else rng.normal(size=rows)

    return pd.DataFrame({f"c{i}": column(count) for i, count in enumerate(values)} | {"label": column(classes)})


def parity(rng: Generator, rows: int, columns: int, size: int = 2) -> tuple[pd.DataFrame, set[str]]:
    """Fair coins, and a label that is the parity of ``size`` of them, wrong on a tenth of the rows."""
    frame = pd.DataFrame(rng.integers(0, 2, (rows, columns)), columns=[f"c{i}" for i in range(columns)])
    planted = list(rng.choice(frame.columns, size, replace=False))
    return frame.assign(label=(frame[planted].sum(axis=1) + (rng.random(rows) < 0.1)) % 2), set(planted)


def sites(rng: Generator, count: int, rows_each: int, effect: str) -> pd.DataFrame:
    """Four measurements, two of which separate the classes, beside a site and an idle category.

    A site adds its own offset to every measurement ("offset"), reverses the first at every other site
    ("reversal"), or does nothing ("none").
    """
    site = np.repeat(np.arange(count), rows_each)
    label = rng.integers(0, 2, len(site))
    values = rng.normal(size=(len(site), 4)) + np.outer(2 * label - 1, [1.0, 0.5, 0, 0])
    if effect == "offset":
        values += rng.normal(scale=2, size=(count, 4))[site]
    elif effect == "reversal":
        values[:, 0] *= (-1) ** site
    return pd.DataFrame(values, columns=["m0", "m1", "m2", "m3"]).assign(
        site=[f"s{index}" for index in site],
        colour=rng.choice(["red", "green", "blue"], len(site)),
        label=label,
    )


def messages(rng: Generator, rows: int, classes: int = 2, reversed_word: bool = False) -> pd.DataFrame:
    """Texts whose 150 words depend on the class, in three sites with very different class mixes.

    With ``reversed_word``, "jaguar" marks the first class in the site "north" and the second elsewhere.
    """
    site = rng.integers(0, 3, rows)
    mixes = np.array([np.roll(0.3 ** np.arange(classes), shift) for shift in range(3)])
    label = (rng.random((rows, 1)) > (mixes / mixes.sum(axis=1, keepdims=True)).cumsum(axis=1)[site]).sum(axis=1)
    rates = np.minimum(rng.lognormal(-3.3, 0.8, 150) * rng.lognormal(0, 1, (classes, 150)), 0.8)
    texts = [" ".join(f"w{word}" for word in np.flatnonzero(row)) for row in rng.random((rows, 150)) < rates[label]]
    if reversed_word:
        holds = rng.random(rows) < np.where(label == (site != 0), 0.4, 0.05)
        texts = [text + " jaguar" * bool(held) for text, held in zip(texts, holds, strict=True)]
    return pd.DataFrame(
        {
            "text": texts,
            "shift": rng.choice(["day", "night"], rows),
            "site": np.array(["north", "south", "west"])[site],
            "label": [f"k{index}" for index in label],
        }
    )
