"""A record has the fields of its class, so renaming or removing one would make saved files unreadable.

format_4.json lists them. A new field needs a default, and is then added there. Any other change needs a new format.
"""

import json
from inspect import signature
from pathlib import Path

from pp_scope import Scope
from pp_scope.scope.predictor import Predictor
from pp_scope.storage.records import PARTS

PINNED = json.loads(Path(__file__).with_name("format_4.json").read_text(encoding="utf-8"))
CLASSES = {tag: kind for tag, (kind, _) in PARTS.items()} | {"scope": Scope, "predictor": Predictor}


def test_the_records_and_their_fields_are_those_of_format_4():
    found = {tag: sorted(signature(kind).parameters) for tag, kind in CLASSES.items()}
    assert found == {tag: sorted(names.split()) for tag, names in PINNED.items()}
