"""Adapting on top of two small models from the hub. Asking them needs PyTorch and transformers."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from comparisons import results
from comparisons.data import field_tasks
from comparisons.runs import LASTING, adapted, geometric_mean
from pp_scope import ScopeClassifier

SENTIMENT, INSTRUCTED = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "google/flan-t5-small"
SCOPES, ROWS, TOKENS = 3, 300, 96
#: Each suite's classes, and the word by which the instructed model answers each.
_FEELINGS = {"negative": "negative", "positive": "positive"}
QUESTIONS = {
    "amazon": ("Is this review positive or negative?", _FEELINGS),
    "airline_tweets": ("Is this tweet positive, neutral or negative?", _FEELINGS | {"neutral": "neutral"}),
    "youtube": ("Is this comment spam, yes or no?", {"ham": "no", "spam": "yes"}),
    "github_issues": (
        "Is this a bug, a feature or a question?",
        {name: name for name in ("bug", "feature", "question")},
    ),
}
PAIRS = [(SENTIMENT, "amazon"), (SENTIMENT, "airline_tweets"), *((INSTRUCTED, suite) for suite in QUESTIONS)]


def answered(model: str, suite: str) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """The first rows of the first scopes, each with the model's probabilities. Other classes than its own are cut."""
    question, words = ("", _FEELINGS) if model == SENTIMENT else QUESTIONS[suite]
    scopes = [task.scope[task.scope["label"].isin(words)][:ROWS] for task in field_tasks(suite)[:SCOPES]]
    ask = LASTING.cache(_ask)
    return [
        (rows, pd.DataFrame(ask(model, rows["text"].tolist(), question, list(words.values())), columns=list(words)))
        for rows in scopes
    ]


def _ask(name: str, texts: list[str], question: str, words: list[str]) -> Any:
    import torch
    import transformers

    tokeniser = transformers.AutoTokenizer.from_pretrained(name)
    kind = transformers.AutoModelForSeq2SeqLM if question else transformers.AutoModelForSequenceClassification
    model, found = kind.from_pretrained(name), np.empty((len(texts), len(words)))
    order = np.argsort([len(text) for text in texts])
    for rows in np.array_split(order, len(texts) // 16):
        asked = [f"{question}\n{texts[row]}".strip() for row in rows]
        given = tokeniser(asked, truncation=True, max_length=TOKENS, padding=True, return_tensors="pt")
        with torch.no_grad():
            if question:
                logits = model(**given, decoder_input_ids=torch.zeros((len(rows), 1), dtype=torch.long)).logits[:, 0]
                logits = logits[:, [tokeniser(word).input_ids[0] for word in words]]
            else:
                logits = model(input_ids=given.input_ids, attention_mask=given.attention_mask).logits
        found[rows] = logits.softmax(dim=1).numpy()
    return found


def measure() -> dict[str, Any]:
    def errors(rows: pd.DataFrame, proba: pd.DataFrame) -> list[float]:
        scopes = [adapted(ScopeClassifier(zero_shot=told), rows, base_proba=proba) for told in (False, True)]
        labels = scopes[0].flat_labels, *(scope.labels for scope in scopes)
        return [100 * np.mean(each != rows["label"].to_numpy()) for each in labels]

    found = [[*pair, *np.mean([errors(*each) for each in answered(*pair)], axis=0).round(3)] for pair in PAIRS]
    return {"pairs": found}


def publish() -> None:
    pairs = results.load("hub_answers")["pairs"]
    rows = [[f"{'Sentiment' if model == SENTIMENT else 'Instructed'}, {suite}", *rest] for model, suite, *rest in pairs]
    rows.append(["*Ratio*", "", *(f"{geometric_mean(row[place] / row[2] for row in pairs):.3f}" for place in (3, 4))])
    header = ["Error, %", "The model", "Adapted", "With `zero_shot=True`"]
    results.show("outside-zero-shot", results.table(header, rows))


if __name__ == "__main__":
    results.command("hub_answers", __doc__, measure, publish)
