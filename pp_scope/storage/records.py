"""Format 3, the one that is written: the name of every record and field in a file.

These names never change. A field is read from the attribute of its name, and given back to the constructor under
that name; if the code renames one, write it here as "stored=attribute". A field that a file lacks gets the
constructor's default.
"""

from __future__ import annotations

from collections.abc import Mapping

from pp_scope.errors import InputError
from pp_scope.features.embeddings import Embedder, EmbeddingModel
from pp_scope.features.gauge import Gauge, Usual
from pp_scope.features.numeric import Numeric
from pp_scope.features.schema import Schema
from pp_scope.features.weighting import FeatureMap, Weighting
from pp_scope.inference import Posterior
from pp_scope.inference.posterior import Centres
from pp_scope.learning.auto import Auto
from pp_scope.learning.calibration import Calibration
from pp_scope.learning.default.experience import Approach, Experience
from pp_scope.learning.linear import Linear, Spelled, Spelling
from pp_scope.learning.measurements.planner import Measurements, Tempering, Way
from pp_scope.learning.measurements.profile import Moved, Profile
from pp_scope.learning.measurements.space import Space
from pp_scope.learning.paper.means import PriorMeans
from pp_scope.learning.paper.options import PaperOptions
from pp_scope.learning.paper.presets import Paper
from pp_scope.learning.placement import Neighbours, Placement, Placer
from pp_scope.learning.rules import Rules
from pp_scope.learning.tags.informing import Informing
from pp_scope.learning.tags.measurements import Drift, Neighbourhoods
from pp_scope.learning.tags.planner import Tagging, TagMap
from pp_scope.learning.trained import Trained
from pp_scope.network import Mixture, Network
from pp_scope.network.tags import TagNetworks
from pp_scope.storage.archive import Tagged, map_records

#: What a file can hold. Their classes lie above this package, so they are read as their constructors' arguments.
CONTENTS = {
    "classifier": "parameters model with_scopes metadata source feature_names",
    "scope": "proba flat_proba status network posterior predictor local_names training_counts new_share "
    "global_features empty unanswered answers spelled novelty passage moved strangers",
    "predictor": "model local update calibration from_base base_accuracy placer",
    "stream-state": "origin ids scopes times inputs known base_proba probe base_labels",
}
CONTENTS["tag-scope"] = CONTENTS["scope"] + " own_logits lengths"
#: All that a file can ask to have built. A subclass stands before its base.
PARTS: dict[str, tuple[type, str]] = {
    "model": (Trained, "classes schema recipe"),
    "schema": (
        Schema,
        "text categorical numeric numbers vectors embedder blank lettered measured missing units whole_categories",
    ),
    "numeric": (Numeric, "width kind measured mean deviation low high"),
    "embedder": (
        Embedder,
        "name kind revision weights checksum pooling prompt pools_prompt max_tokens width probe data lower_case "
        "by_library asked",
    ),
    "embedding-model": (EmbeddingModel, "name prompt pieces max_tokens weights"),
    "feature-map": (FeatureMap, "parts"),
    "weighting": (Weighting, "block names scale frequency norm gain prefix joins"),
    "linear": (Linear, "features weights intercept spellings prior"),
    "spelling": (Spelling, "block codes scale weights"),
    "spelled": (Spelled, "words prefix values weights"),
    "calibration": (Calibration, "flat_offset scale network_offset temperature final_offset floor blend evening"),
    "tagging": (Tagging, "flat row_counts pairs validation marks experience rules measurements informing drift"),
    "drift": (Drift, "origin effects informing"),
    "neighbourhoods": (Neighbourhoods, "measurements landmarks count"),
    "informing": (Informing, "slope intercept by_length length rivalry informers pairs surprises thresholds spare"),
    "tag-map": (TagMap, "informing shift temperature offset neighbourhoods"),
    "tag-networks": (TagNetworks, "shared log_odds known"),
    "auto": (Auto, "flat row_counts pairs validation marks experience rules measurements"),
    "rules": (Rules, " ".join(Rules.__dataclass_fields__)),
    "approach": (Approach, "boost steady free"),
    "experience": (
        Experience,
        "training_rows training_mix usual_mix class_offset embedding_share approach sharpness trials new_classes names",
    ),
    "paper": (Paper, "preset options flat row_counts C variance means"),
    "paper-options": (
        PaperOptions,
        "frequency norm html min_train_rows max_train_rows min_scope_rows variance meta_features",
    ),
    "prior-means": (PriorMeans, "sources names weights"),
    "network": (
        Network,
        "global_scores local_features prior_mean prior_variance centre intercept_variance row_weights known_labels "
        "mixture",
    ),
    "posterior": (
        Posterior,
        "proba weight_mean weight_variance intercept_mean intercept_variance method status iterations residual "
        "repairs failure centres",
    ),
    "mixture": (Mixture, "points centres shift_variance centre_variance precision prior_counts"),
    "centres": (Centres, "mean variance shift shift_variance mix"),
    "measurements": (Measurements, "gauge space profile way tempering balanced"),
    "tempering": (Tempering, "temperature proportional"),
    "gauge": (Gauge, "features origin knee gain span axes"),
    "usual": (Usual, "mean reach"),
    "space": (Space, "projection centres within shift_variance centre_variance mix scopes rows steadiness"),
    "profile": (Profile, "means counts deviation usual plane picture picture_labels"),
    "way": (Way, "shift centres neighbours flat prior precision steadiness"),
    "placer": (Placer, "gauge projection usual placement centres variance mix"),
    "placement": (Placement, "neighbours rescale offset flat_weight flat_offset prior_weight slopes intercepts doubt"),
    "neighbours": (Neighbours, "landmarks targets count share"),
    "moved": (Moved, "mean variance counts rows before after"),
}


def content(kind: str, value: object) -> Tagged:
    """The record of one of the `CONTENTS`, from an object or a mapping that has its fields."""
    record = _record(kind, CONTENTS[kind], value)
    if kind.endswith("scope"):
        record.fields["predictor"] = content("predictor", record.fields["predictor"])
    return record


def describe(value: object) -> Tagged:
    """The record of one of the `PARTS`."""
    for tag, (kind, fields) in PARTS.items():
        if isinstance(value, kind):
            return _record(tag, fields, value)
    raise InputError(f"a model file holds plain values and no code, so no {type(value).__name__}")


def read(record: Tagged) -> Tagged:
    """A file's content, with its parts built."""
    if record.tag not in CONTENTS:
        raise ValueError("it holds no classifier, scope or predictor")
    return map_records(record, _build)


def _build(record: Tagged) -> object:
    kind, fields = (None, CONTENTS[record.tag]) if record.tag in CONTENTS else PARTS[record.tag]
    names = _names(fields)
    arguments = {names[stored]: value for stored, value in record.fields.items()}
    return Tagged(record.tag, arguments) if kind is None else kind(**arguments)


def _record(tag: str, fields: str, value: object) -> Tagged:
    found = value.__getitem__ if isinstance(value, Mapping) else value.__getattribute__
    return Tagged(tag, {stored: found(name) for stored, name in _names(fields).items()})


def _names(fields: str) -> dict[str, str]:
    return {field.partition("=")[0]: field.rpartition("=")[2] for field in fields.split()}
