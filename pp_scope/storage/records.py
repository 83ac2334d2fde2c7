"""Format 4, the one that is written: the records that a file may hold, and how their arrays must fit together.

A record has the fields of its class, which a test pins. One that a file lacks gets the constructor's default.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sized
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

from pp_scope.errors import InputError
from pp_scope.features.blocks import FeatureMap, Weighting
from pp_scope.features.embeddings import Embedder, EmbeddingModel
from pp_scope.features.numeric import Numeric
from pp_scope.features.schema import Schema
from pp_scope.inference import Centres, Posterior
from pp_scope.learning.bends import Bends, Forest, Kernel
from pp_scope.learning.flat import Flat, Linear, Spelled, Spelling, Terms
from pp_scope.learning.gauge import Gauge, Usual
from pp_scope.learning.informing import Informing
from pp_scope.learning.means import PriorMeans
from pp_scope.learning.model import Model
from pp_scope.learning.paper import Paper, PaperOptions
from pp_scope.learning.placement import Neighbourhoods, Neighbours, Placer
from pp_scope.learning.plan import Advice, Calibration, Rehearsals
from pp_scope.learning.space import Measurements, Moved, Space
from pp_scope.network import Mixture, Network
from pp_scope.network.tags import TagNetworks
from pp_scope.target import Tags, Target

#: What a file can hold, and the axes of its arrays. Their classes lie above this package, so they are read as their
#: constructors' arguments.
CONTENTS = {
    "classifier": "",
    "live": "",
    "stream-state": "ids:n scopes:n times:n known:n inputs:n base_proba:n base_labels:n origin:1",
    "predictor": "model.classes:k local.intercept:k update.intercept:k placer.mix:k calibration.blend:k "
    "calibration.flat_offset:k calibration.network_offset:k calibration.final_offset:k calibration.evening:k "
    "calibration.temperature:k",
    "scope": "proba:nk flat_proba:nk posterior.proba:nk network.row_weights:n empty:n aside:n unanswered:n answers:n "
    "terms.features:n local_names:f training_counts:f network.prior_variance:f posterior.weight_mean:f "
    "terms.spelled.weights:_k",
}
#: All that a file can ask to have built. Each letter names an axis, which must have one length in a record;
#: a digit is a length, and _ is any.
PARTS: dict[str, tuple[type, str]] = {
    "model": (
        Model,
        "classes:k flat.linear.intercept:k flat.mix:k flat.usual_mix:k flat.class_offset:k flat.informing.intercept:k "
        "paper.means.weights:_k",
    ),
    "classes": (Target, ""),
    "tags": (Tags, "classes:k thresholds:k"),
    "schema": (Schema, ""),
    "numeric": (Numeric, "measured:c mean:c deviation:c low:c high:c"),
    "embedder": (Embedder, ""),
    "embedding-model": (EmbeddingModel, ""),
    "feature-map": (FeatureMap, ""),
    "weighting": (Weighting, "names:f scale:f"),
    "flat": (Flat, "linear.features:f row_counts:f"),
    "linear": (Linear, "features:f weights:fk intercept:k prior:k spellings.weights:_k"),
    "spelling": (Spelling, "codes:f scale:f weights:f"),
    "spelled": (Spelled, "words:f values:nf weights:f"),
    "terms": (Terms, "logits:n features:n"),
    "bends": (Bends, ""),
    "forest": (Forest, "columns:n cuts:n"),
    "kernel": (Kernel, "centres:mc scale:c weights:mk intercept:k"),
    "informing": (Informing, "intercept:k informers:m pairs:mk surprises:mk rivalry:2"),
    "rehearsals": (Rehearsals, "ways:c priors:c temperatures:c misnamed:c kinds:r sizes:r signs:r errors:r doubts:r"),
    "advice": (Advice, ""),
    "calibration": (Calibration, ""),
    "paper": (Paper, ""),
    "paper-options": (PaperOptions, ""),
    "prior-means": (PriorMeans, ""),
    "network": (Network, ""),
    "tag-networks": (TagNetworks, "shared.row_weights:n log_odds:nk known:nk"),
    "posterior": (Posterior, "weight_mean:fk weight_variance:fk intercept_mean:k intercept_variance:k"),
    "mixture": (Mixture, ""),
    "centres": (Centres, "mean:kd variance:kd mix:k"),
    "measurements": (Measurements, "gauge.origin:c means:kc counts:k deviation:c usual:c space.projection:cd plane:d2"),
    "gauge": (Gauge, "features:c origin:c knee:c gain:c span:c axes:c"),
    "usual": (Usual, "mean:c reach:c"),
    "space": (Space, "projection:cd centres:kd within:dd shift_variance:d centre_variance:d mix:k"),
    "placer": (
        Placer,
        "gauge.origin:c usual.mean:c projection:cd centres:kd variance:kd mix:k flat_offset:k turn:ed opinion:ek",
    ),
    "neighbours": (Neighbours, "landmarks:nd targets:nd"),
    "neighbourhoods": (Neighbourhoods, "measurements:c landmarks:_c"),
    "moved": (Moved, "mean:c variance:c counts:c rows:n before:n2 after:n2"),
}
_TAGS = {kind: tag for tag, (kind, _) in PARTS.items()}
#: The user's own classifier and embedding function are code, and warnings are of the moment.
_UNSAVED = ("base", "function", "notices")


class Tagged(NamedTuple):
    """Named values under a tag. What the tags and names mean is up to the format."""

    tag: str
    fields: dict[str, Any]


def map_records(value: Any, change: Callable[[Tagged], object]) -> Any:
    """``value`` with each record in it changed, the innermost first."""
    if isinstance(value, Tagged):
        return change(Tagged(value.tag, map_records(value.fields, change)))
    if isinstance(value, dict):
        return {key: map_records(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_records(item, change) for item in value)
    return value


def content(kind: str, value: object) -> Tagged:
    """The record of one of the `CONTENTS`, from a dataclass or a mapping of its fields."""
    given = value if isinstance(value, Mapping) else _fields_of(value)
    return Tagged(kind, {name: content(name, item) if name in CONTENTS else item for name, item in given.items()})


def describe(value: object) -> Tagged:
    """The record of one of the `PARTS`."""
    if type(value) not in _TAGS:
        raise InputError(f"a model file holds plain values and no code, so no {type(value).__name__}")
    return Tagged(_TAGS[type(value)], _fields_of(value))


def read(record: Tagged) -> Tagged:
    """A file's content, with its parts built and checked."""
    if record.tag not in CONTENTS:
        raise ValueError("it holds no classifier, scope or predictor")
    return map_records(record, _build)


def _fields_of(value: Any) -> dict[str, Any]:
    if not is_dataclass(value):
        return value.to_record()
    return {each.name: getattr(value, each.name) for each in fields(value) if each.init and each.name not in _UNSAVED}


def check(value: Any, tag: str, axes: str) -> None:
    """Refuse a record, or what was built from it, in which a letter of ``axes`` has two lengths."""
    lengths = {"1": 1, "2": 2}
    for path, _, letters in (each.partition(":") for each in axes.split()):
        for shape in _shapes(value, *path.split(".")):
            sizes = zip(letters, shape, strict=False)
            if any(letter != "_" and lengths.setdefault(letter, size) != size for letter, size in sizes):
                raise ValueError(f"the {path} of its {tag} does not fit the rest")


def _build(record: Tagged) -> object:
    kind, axes = (None, CONTENTS[record.tag]) if record.tag in CONTENTS else PARTS[record.tag]
    if record.fields.keys() & _UNSAVED:
        raise ValueError(f"its {record.tag} has a field that no file has")
    check(built := kind(**record.fields) if kind else record, record.tag, axes)
    return built


def _shapes(value: Any, *path: str) -> list[tuple[int, ...]]:
    """Those of what lies at the end of this path. A tuple or a dict stands for each of its items."""
    if type(value) is dict:
        value = tuple(value.values())
    if type(value) is tuple:
        return [shape for item in value for shape in _shapes(item, *path)]
    if path:
        part = value.fields.get(path[0]) if isinstance(value, Tagged) else getattr(value, path[0], None)
        return _shapes(part, *path[1:])
    return [value.shape if hasattr(value, "shape") else (len(value),) if isinstance(value, Sized) else ()]
