"""A real model that misbehaves when the first text of a scope tells it to. Workers import this module."""

import os
import signal
import time
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from pp_scope import ScopeClassifier
from pp_scope import demo as sample
from pp_scope.scope.adapter import Adapter
from pp_scope.scope.rows import Rows


@dataclass(frozen=True)
class FaultyAdapter(Adapter):
    """Logs each unpickling and each scope under ``folder``, with the process that did it."""

    folder: Path = Path()

    def __setstate__(self, state):
        vars(self).update(state)
        self._log("loaded")

    def adapt(self, rows, *more, **given):
        self._log("adapted")
        order, spent = rows.inputs["text"].iloc[0].split()[0], self.folder / "spent"
        if order.endswith("_ONCE") and not spent.exists():
            spent.touch()
            order = order.removesuffix("_ONCE")
        if order == "DIE":
            os.kill(os.getpid(), signal.SIGKILL)
        if order == "SLEEP":
            time.sleep(600)
        errors = {"RAISE": RuntimeError("a\nbug"), "STARVE": MemoryError(), "INTERRUPT": KeyboardInterrupt()}
        if order in errors:
            raise errors[order]
        return super().adapt(rows, *more, **given)

    def _log(self, event):
        with (self.folder / event).open("a") as log:
            print(os.getpid(), file=log)


class FaultyClassifier(ScopeClassifier):
    folder: Path

    def _adapter(self):
        return FaultyAdapter(**vars(super()._adapter()), folder=self.folder)

    def processes(self, event):
        """Who did this since the last call."""
        log = self.folder / event
        found = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return found


def faulty_model(folder, **settings):
    rows = sample.messages(sample.TRAINING, date(2024, 1, 1), seed=0)
    model = FaultyClassifier(**settings).fit([row["text"] for row in rows], [row["label"] for row in rows])
    model.folder = folder
    return model


def scoped_rows(n_scopes=4, **orders):
    """Scopes s0, s1, ... of 30 rows each, interleaved. ``s1="DIE"`` gives that scope an order."""
    texts = [row["text"] for row in sample.messages(sample.NEW, date(2025, 1, 1), seed=1)][: 30 * n_scopes]
    for name, order in orders.items():
        texts[int(name[1:])] = f"{order} {texts[int(name[1:])]}"
    positions = np.arange(len(texts))
    names = np.array([f"s{row % n_scopes}" for row in positions], dtype=object)
    ids = np.array([f"{row:04}" for row in positions], dtype=object)
    return Rows(pd.DataFrame({"text": texts}), positions, ids, names, classes=np.array(sample.LABELS))
