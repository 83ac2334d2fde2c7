"""A small part of the demo's synthetic messages, as frames with the columns scope, text and label."""

from datetime import date

import pandas as pd

from pp_scope import demo as sample


def training(rows=150):
    return pd.DataFrame(sample.messages(sample.TRAINING, date(2024, 1, 1), seed=0)[:rows])


def new_scope(rows=60):
    return pd.DataFrame(sample.messages(sample.NEW[:1], date(2025, 1, 1), seed=1)[:rows])
