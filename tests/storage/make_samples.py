"""How format_1/ and format_2/ were written, from synthetic data, by checkouts of the commits cf297e1 and 1c6e267:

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
    assert scope.status == "ok" and scope.network.n_features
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

    stream = Stream(default, "7d")
    stream.predict(NEW["text"], NEW["date"], ids=range(100, 140), known_labels={3: NEW["label"][3]})
    stream.save(FOLDER / "default.state.ppscope")


if __name__ == "__main__":
    main()
