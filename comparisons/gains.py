"""The table that opens the README and the manual: the share of errors removed in each situation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from comparisons import results
from comparisons.runs import geometric_mean


class Gain(NamedTuple):
    """A situation, its guide, what it is set against, where it is measured, and each data set's (before, after)."""

    situation: str
    guide: str
    baseline: str
    page: str
    errors: list[tuple[float, float]]


def of_measurements() -> Iterator[Gain]:
    suites = results.load("measurements")["errors"].values()
    for key, situation in (
        ("whole", "Measurements from a new person, device or site"),
        ("one", "The same, with only one training scope"),
    ):
        errors = [(np.mean(suite[key]["flat"]), np.mean(suite[key]["adapted"])) for suite in suites]
        yield Gain(situation, "measurements-guide.md", "Not adapting", "vectors.md", errors)


def of_text() -> Iterator[Gain]:
    words, both = (
        {
            suite: {method: np.mean(figures["error"]) for method, figures in methods.items()}
            for suite, methods in results.load(name)["suites"].items()
        }
        for name in ("field", "embeddings")
    )
    for key, situation, baseline in (
        ("flat", "Text, with no labels from the scope", "Not adapting"),
        ("plain", "The same", "TF-IDF and logistic regression"),
    ):
        yield Gain(
            situation, "production.md", baseline, "field.md", [(row[key], row["auto"]) for row in words.values()]
        )
    errors = [(words[suite]["auto"], row["auto"]) for suite, row in both.items()]
    yield Gain("Text and an embedding model", "embeddings.md", "Words alone", "field.md#embeddings", errors)


def of_labels() -> Iterator[Gain]:
    stored = results.load("known_labels")
    for part, before, after, situation, baseline, anchor in (
        ("known", "none 20", "words 20", "Text and 20 labels from the scope", "No labels", "known-labels"),
        ("known", "none 100", "words 100", "Text and 100 labels", "No labels", "known-labels"),
        ("cut", "ignored", "learned", "A new class, and 50 labels", "Ignoring it", "a-class-that-training-lacks"),
        ("names", "nearest", "names 0", "Only the classes' names", "The nearest name", "names-alone"),
    ):
        errors = [(row[before], row[after]) for row in stored[part].values()]
        yield Gain(situation, "known-labels.md", baseline, f"labels.md#{anchor}", errors)


def of_other_models() -> Iterator[Gain]:
    guide, baseline = "outside-models.md", "That model"
    errors = [(row["plain"], row["adapted"]) for row in results.load("answers")["suites"].values()]
    yield Gain("Another classifier's hard answers", guide, baseline, "labels.md#hard-answers", errors)
    errors = [(before, after) for _, _, before, _, after in results.load("hub_answers")["pairs"]]
    yield Gain("A zero-shot model's scores", guide, baseline, "labels.md#zero-shot-models", errors)


def of_tags() -> Iterator[Gain]:
    suites = results.load("tags")["suites"].values()
    for before, situation, baseline in (
        ("flat", "Several tags on a row", "Not adapting"),
        ("plain", "The same", "TF-IDF and logistic regression"),
    ):
        f1 = [np.mean([(task[before][0], task["auto"][0]) for task in tasks], axis=0) for tasks in suites]
        yield Gain(situation, "tags.md", baseline, "field.md#tags", [tuple(100 - pair) for pair in f1])


def row(gain: Gain, folder: str) -> list[object]:
    ratios = [after / before for before, after in gain.errors]
    summary = geometric_mean(ratios), np.median(ratios), max(ratios), min(ratios)
    mean, median, least, most = (f"{round(100 * (1 - ratio))}%".replace("-", "−") for ratio in summary)
    repeated = gain.situation.startswith("The same")
    situation = gain.situation if repeated else f"[{gain.situation}]({folder}{gain.guide})"
    method = f"[{len(ratios)}]({folder}measurements/{gain.page})"
    return [situation, gain.baseline, f"**{mean}**", median, f"{least} to {most}", method]


def publish() -> None:
    gains = [*of_measurements(), *of_text(), *of_labels(), *of_other_models(), *of_tags()]
    header = ["You have", "Against", "Errors removed", "Median", "Range", "Data sets"]
    for page, folder in (("index.md", ""), ("../README.md", "docs/")):
        results.publish(page, "gains", results.table(header, [row(gain, folder) for gain in gains]))


if __name__ == "__main__":
    publish()
