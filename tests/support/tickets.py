"""The demo's synthetic tickets, and a model trained on them."""

from datetime import date
from functools import cache

import pandas as pd

from pp_scope import ScopeClassifier
from pp_scope.demo import NEW, TRAINING, messages


def training():
    return pd.DataFrame(messages(TRAINING, date(2024, 7, 1), seed=0))


def tickets(scope=None):
    """Half a year in order of date, with the columns id, date, scope, text and label."""
    rows = pd.DataFrame(messages(NEW, date(2025, 1, 1), seed=1))
    return rows if scope is None else rows[rows["scope"] == scope].reset_index(drop=True)


@cache
def trained():
    rows = training()
    return ScopeClassifier().fit(rows["text"], rows["label"])
