"""The share of errors removed in each situation: the README's headline, and the rest for the manual's results."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from comparisons import results
from comparisons.runs import geometric_mean


class Gain(NamedTuple):
    """A situation, what it is set against, and each data set's error (before, after)."""

    situation: str
    baseline: str
    errors: list[tuple[float, float]]


def mean_errors(name: str) -> dict[str, dict[str, float]]:
    """For each corpus of a result on text, each method's error."""
    return {
        suite: {method: np.mean(figures["error"]) for method, figures in methods.items()}
        for suite, methods in results.load(name)["suites"].items()
    }


def of_text(before: str) -> list[tuple[float, float]]:
    return [(row[before], row["auto"]) for row in mean_errors("field").values()]


def of_tags(before: str) -> list[tuple[float, float]]:
    """The error is 100 less micro-F1."""
    suites = results.load("tags")["suites"].values()
    return [tuple(100 - np.mean([(task[before][0], task["auto"][0]) for task in tasks], axis=0)) for tasks in suites]


def headline() -> Iterator[Gain]:
    # As in `measurements`, a tenth of a point is added, so that an error near zero cannot decide the mean.
    suites = results.load("measurements")["suites"].values()
    errors = [(np.mean(own["practitioner"]) + 0.1, np.mean(own["whole"], axis=0)[1] + 0.1) for own in suites]
    yield Gain("Numbers and tables", "The best of five scikit-learn models, by cross-validation", errors)
    errors = [(row["flat"], row["live"]) for row in results.load("live")["suites"].values()]
    yield Gain("Recordings, row by row", "Our own model, left as trained", errors)
    yield Gain("Text", "TF-IDF and logistic regression", of_text("plain"))
    yield Gain("Text with several tags", "The same for each tag", of_tags("plain"))


def further() -> Iterator[Gain]:
    yield Gain("Text, with no labels", "Not adapting", of_text("flat"))
    yield Gain("Tags, with no labels", "Not adapting", of_tags("flat"))
    words = mean_errors("field")
    errors = [(words[suite]["auto"], row["auto"]) for suite, row in mean_errors("embeddings").items()]
    yield Gain("An embedding model", "Words alone", errors)
    stored = results.load("known_labels")
    for part, before, after, situation, baseline in (
        ("known", "none 20", "words 20", "20 known labels", "No labels"),
        ("known", "none 100", "words 100", "100 known labels", "No labels"),
        ("cut", "ignored", "learned", "A new class, and 50 labels", "Ignoring the class"),
        ("names", "nearest", "names 0", "Only the classes' names", "The nearest name"),
    ):
        yield Gain(situation, baseline, [(row[before], row[after]) for row in stored[part].values()])
    errors = [(row["plain"], row["adapted"]) for row in results.load("answers")["suites"].values()]
    yield Gain("Another classifier's labels", "That classifier", errors)
    errors = [(before, after) for _, _, before, _, after in results.load("hub_answers")["pairs"]]
    yield Gain("A zero-shot model's scores", "That model", errors)


def row(gain: Gain) -> list[object]:
    ratios = [after / before for before, after in gain.errors]
    summary = geometric_mean(ratios), np.median(ratios), max(ratios), min(ratios)
    mean, median, least, most = (f"{round(100 * (1 - ratio))}%".replace("-", "−") for ratio in summary)
    return [gain.situation, gain.baseline, f"**{mean}**", median, f"{least} to {most}", len(ratios)]


def publish() -> None:
    header = ["You have", "Against", "Errors removed", "Median", "Range", "Data sets"]
    for block, gains in (("gains-further", further), ("gains", headline)):
        results.show(block, results.table(header, map(row, gains())))


if __name__ == "__main__":
    publish()
