"""The format names its fields itself, so a field that is added to a class could go unsaved."""

import inspect

import pytest

from pp_scope import Scope
from pp_scope.scope.predictor import Predictor
from pp_scope.storage.records import CONTENTS, PARTS

NEVER_SAVED = {"model": {"base"}, "embedder": {"function"}, "scope": {"notices"}}
RECORDS = PARTS | {tag: (kind, CONTENTS[tag]) for tag, kind in {"scope": Scope, "predictor": Predictor}.items()}


@pytest.mark.parametrize("tag", RECORDS)
def test_every_argument_of_a_saved_class_is_saved(tag):
    kind, fields = RECORDS[tag]
    saved = {field.rpartition("=")[2] for field in fields.split()}
    assert set(inspect.signature(kind).parameters) == saved | NEVER_SAVED.get(tag, set())
