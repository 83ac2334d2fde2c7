"""How format_1/, 2 and 3 were written, from synthetic data, by checkouts of the commits cf297e1, 1c6e267 and 12f27b8:

    cd CHECKOUT && PYTHONPATH=. python PATH/TO/make_samples.py FOLDER

Every later release must open them, so they are never written again. Each NAME.json holds rows, and what that
release answered for them.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from pp_scope import ScopeClassifier, Stream, load
from tests.support import help_desk
from tests.support.cli import run

FOLDER = Path(sys.argv[1])
TRAIN, NEW = help_desk.training(90), help_desk.new_scope(40)


def table(rows):
    return pd.DataFrame({"text": rows["text"], "day": rows["date"].str[-1], "size": rows["text"].str.len()})


def fitted_by_the_command():
    with tempfile.TemporaryDirectory() as folder:
        TRAIN.rename(columns={"text": "body", "scope": "site"}).to_csv(Path(folder, "train.csv"), index=False)
        run("fit", Path(folder, "train.csv"), "--text", "body", "--scope", "site", "-o", Path(folder, "model"))
        model = load(Path(folder, "model"))
    model.metadata_["owner"] = "the help desk"
    return model


def write(name, model, X, kinds, **given):
    scope = model.adapt(X, **given)
    assert scope.status == "ok" and (scope.network.n_features or scope.network.mixture)
    for kind in kinds:
        {"model": model, "scope": scope, "predictor": scope.predictor}[kind].save(FOLDER / f"{name}.{kind}.ppscope")
    expected = {
        "X": X.to_dict("list"),
        "classes": scope.classes.tolist(),
        "flat": scope.flat_proba.round(12).tolist(),
        "adapted": scope.proba.round(12).tolist(),
        "served": scope.predict_proba(X, given.get("base_proba")).round(12).tolist(),
    }
    (FOLDER / f"{name}.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")


def blobs(seed, scopes):
    """Three classes in four columns, which each scope shifts. One column has gaps."""
    rng, labels = np.random.default_rng(seed), np.arange(45 * scopes) % 3
    shifts = np.repeat(rng.normal(0, 1.5, (scopes, 4)), 45, axis=0)
    X = pd.DataFrame(
        (20 + 4 * np.eye(3, 4)[labels] + shifts + rng.normal(size=shifts.shape)).round(3), columns=list("abcd")
    )
    X.loc[::11, "d"] = np.nan
    return X, np.array(["rest", "walk", "run"])[labels], np.repeat(np.arange(scopes), 45)


def write_format_3():
    """What format 3 was the first to hold: measurements, new classes, names and tags."""
    from pp_scope import TagClassifier

    every, new = ["model", "scope", "predictor"], NEW[["text"]]
    (X, y, people), (new_X, new_y, _) = blobs(0, 4), blobs(1, 1)
    measured = ScopeClassifier().fit(X, y, people)
    write("measurements", measured, new_X, every)
    write("one_scope", ScopeClassifier().fit(X[:45], y[:45]), new_X, every)
    two, known = y != "run", dict(enumerate(new_y[:6]))
    lacking = ScopeClassifier().fit(X[two], y[two], people[two])
    write("new_class", lacking, new_X, every[1:], known_labels=known, new_classes=True)
    mixed = ScopeClassifier().fit(X.assign(room=list("xyz") * 60), y, people)
    write("mixed", mixed, new_X.assign(room=list("xyw") * 15), every)
    named = ScopeClassifier.from_names(sorted(set(TRAIN["label"])), "Xenova/all-MiniLM-L6-v2")
    write("names_embeddings", named, new[:20], every)
    tags = [
        [label] + ["urgent"] * ("Urgent" in text) for label, text in zip(TRAIN["label"], TRAIN["text"], strict=True)
    ]
    tagger = TagClassifier(strength=0.3).fit(TRAIN["text"], tags, TRAIN["scope"])
    write("tags", tagger, new, every, known_labels={0: [NEW["label"][0]]})
    marks = pd.DataFrame({"rest": y == "rest", "fast": y == "run"})
    write("measured_tags", TagClassifier(strength=0.5).fit(X, marks, people), new_X, every)
    stream = Stream(measured, "7d")
    stream.predict(new_X[:40], NEW["date"], ids=range(100, 140), known_labels={3: new_y[3]})
    stream.save(FOLDER / "measurements.state.ppscope")


def main():
    texts, labels, new = TRAIN["text"], TRAIN["label"], NEW[["text"]]
    three = np.where(texts.str.contains("Urgent"), "urgent", labels)
    write("auto", ScopeClassifier(strength=1.0).fit(texts, labels), new, ["model", "scope"])
    write("table", ScopeClassifier(strength=1.0).fit(table(TRAIN), three), table(NEW), ["model", "scope"])
    write("paper", ScopeClassifier("context").fit(texts, labels), new, ["model", "scope"])

    default = ScopeClassifier().fit(texts, labels)
    write("default", default, new, ["model", "predictor"])
    write("informed", default, new, ["scope"], known_labels=NEW["label"][:5].to_dict(), class_mix=[0.4, 0.6])
    base_proba = pd.DataFrame(default.predict_flat_proba(new), columns=default.classes_)
    write("outside", ScopeClassifier(strength=1.0), new, ["predictor"], base_proba=base_proba)
    write("command", fitted_by_the_command(), new, ["model"])
    embedded = ScopeClassifier(embeddings="Xenova/all-MiniLM-L6-v2", strength=1.0).fit(texts[:40], labels[:40])
    write("embeddings", embedded, new[:20], ["model", "predictor"])

    if FOLDER.name != "format_1":
        copied = pd.concat([new, *[new[:1]] * 8, pd.DataFrame({"text": ["zzyzx", ""]})], ignore_index=True)
        weighted = ScopeClassifier(class_weight={"billing": 2}).fit(texts, labels, TRAIN["scope"])
        write("scopes", weighted, copied, ["model", "scope", "predictor"])
        numbers = pd.DataFrame(np.random.default_rng(0).normal(size=(130, 3)).round(3), columns=list("abc"))
        measured = ScopeClassifier(local_columns=["a"], strength=0.5).fit(numbers[:90], numbers["a"][:90] > 0)
        write("numbers", measured, numbers[90:], ["model", "predictor"])

    if FOLDER.name == "format_3":
        write_format_3()

    stream = Stream(default, "7d")
    stream.predict(NEW["text"], NEW["date"], ids=range(100, 140), known_labels={3: NEW["label"][3]})
    stream.save(FOLDER / "default.state.ppscope")


if __name__ == "__main__":
    main()
