"""The paper's WebKB protocol, from the original archive: Fig. 5, and whether HTML formatting helps."""

from __future__ import annotations

from typing import Any

import pandas as pd

from comparisons import paper_figures, results
from comparisons import paper_protocol as protocol
from comparisons.archives import read_webkb
from comparisons.data import DATA
from pp_scope.features.html import parse_page

PUBLISHED = {"Context": ("5.5%", 0.0368)}
FORMATTING = {
    "Unseen-fc, formatting and words local": {"preset": "unseen-fc", "options": {"html": True}},
    "Unseen-fc, formatting alone local": {"preset": "unseen-fc", "options": {"html": True}, "local_columns": ["html"]},
}


def measure() -> dict[str, Any]:
    pages = read_webkb(DATA / "webkb.tar.gz")
    folds = protocol.webkb_folds(pages.assign(text=[parse_page(page).text for page in pages["html"]]))
    models: dict[str, dict[str, Any]] = {name: {"preset": preset} for name, preset in protocol.MODELS.items()}
    models["Context, with spelling"] = protocol.WITH_SPELLING
    models["`auto`, with no validation scope"] = {"preset": "auto", "validate": False}
    words = protocol.measure(folds, "WebKB", models)
    markup = protocol.measure(protocol.webkb_folds(pages.assign(text=pages["html"])), "Formatting", FORMATTING)
    return {key: words[key] | markup[key] for key in words} | {"folds": protocol.describe(folds)}


def publish() -> None:
    result = results.load("paper_webkb")
    results.publish("paper.md", "webkb", protocol.summary(result, PUBLISHED))
    frame = pd.DataFrame(result["error"])[["Flat", "Context"]]
    paper_figures.by_pairing("paper-fig5", frame, result["folds"]["pairing"])


if __name__ == "__main__":
    results.command("paper_webkb", __doc__, measure, publish)
