"""Write the files in format_1/, from synthetic data: python -m tests.storage.make_format_1

Every later release must open them. Once format 1 is released, they are never written again: a change that
breaks test_format_1.py needs a new format number, and a reader for the old one.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from pp_scope import ScopeClassifier
from tests.support import help_desk

FOLDER = Path(__file__).with_name("format_1")


def table(rows):
    return pd.DataFrame({"text": rows["text"], "day": rows["date"].str[-1], "size": rows["text"].str.len()})


def main():
    train, new = help_desk.training(90), help_desk.new_scope(40)
    three = np.where(train["text"].str.contains("Urgent"), "urgent", train["label"])
    cases = {
        "auto": (ScopeClassifier(strength=1.0).fit(train["text"], train["label"]), new[["text"]]),
        "table": (ScopeClassifier(strength=1.0).fit(table(train), three), table(new)),
        "paper": (ScopeClassifier("context").fit(train["text"], train["label"]), new[["text"]]),
    }
    FOLDER.mkdir(exist_ok=True)
    for name, (model, X) in cases.items():
        scope = model.adapt(X)
        assert scope.status == "ok" and scope.network.n_features
        model.save(FOLDER / f"{name}.model.ppscope")
        scope.save(FOLDER / f"{name}.scope.ppscope")
        expected = {
            "X": X.to_dict("list"),
            "classes": model.classes_.tolist(),
            "flat": scope.flat_proba.round(12).tolist(),
            "adapted": scope.proba.round(12).tolist(),
            "served": scope.predict_proba(X).round(12).tolist(),
        }
        (FOLDER / f"{name}.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
