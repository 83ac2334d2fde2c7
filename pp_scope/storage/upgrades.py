"""Formats 1 to 3. Each is read by rewriting its records as those of the next."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from pp_scope.storage.records import Tagged, check, map_records

Fields = dict[str, Any]
#: What `pp-scope fit` kept among the user's own metadata.
_SOURCE = ("columns", "scope_column", "training")
#: What a recipe and its experience held of the flat model.
_FLAT = ("pairs", "marks", "training_rows", "training_mix", "usual_mix", "class_offset", "embedding_share", "names")
#: These formats do not say what shape an array had, so one that was cut short shows only against the others. This is
#: as in `records.PARTS`, for the arrays that are merged, summed up or dropped here.
_AXES = {
    "calibration": "shift:k lean:k offset:k trim:k",
    "centres": "mean:kd shift:d shift_variance:d",
    "drift": "informing.intercept:k origin:k effects:kk",
    "experience": "trials:s",
    "informing": "intercept:k thresholds:k informers:m pairs:mk surprises:mk rivalry:2",
    "profile": "picture:n2 picture_labels:n",
    "tag-map": "shift:k offset:k temperature:k informing.thresholds:k",
    "tag-scope": "proba:nk own_logits:nk lengths:n1",
}


def upgraded(content: Tagged, number: int) -> Tagged:
    """The content of a file of the format ``number``, as the latest format would have it."""
    steps = (
        {"classifier": _classifier, "model": _embedder},
        {"calibration": _calibration, "experience": _experience},
        {
            "model": _model,
            "predictor": _predictor,
            "placer": _placer,
            "centres": _centres,
            "scope": _scope,
            "tag-scope": _scope,
        },
    )
    for changes in steps[number - 1 :]:
        content = map_records(content, partial(_changed, changes))
    return content._replace(tag=content.tag.removeprefix("tag-"))


def _changed(changes: Mapping[str, Callable[[Fields], None]], record: Tagged) -> Tagged:
    check(record, record.tag, _AXES.get(record.tag, ""))
    if _is_cut_short(record):
        raise ValueError(f"an array of its {record.tag} is cut short")
    if record.tag in changes:
        changes[record.tag](record.fields)
    return record


def _is_cut_short(record: Tagged) -> bool:
    """For the arrays that share no axis with another, by what these formats fixed of their length."""
    match record:
        case "embedder", {"probe": np.ndarray() as probe, "width": width}:
            return len(probe) != width
        case "stream-state", {"probe": probe, "ids": ids}:
            return len(probe) not in (0, min(len(ids), 20))
        case "gauge", {"axes": axes}:
            return axes.shape[1] < len(axes) <= 31
        case "predictor", {"calibration": (_, {"neighbourhoods": (_, near)}), "local": (_, local)}:
            names = [name for part in _inner(local, "features")["parts"] for name in part.fields["names"]]
            return f"(neighbourhood {len(near['landmarks'])})" in names
    return False


def _classifier(fields: Fields) -> None:
    metadata = fields["metadata"]
    if isinstance(metadata, dict) and metadata.keys() >= set(_SOURCE):
        fields["source"] = {key: metadata.pop(key) for key in _SOURCE}


def _embedder(fields: Fields) -> None:
    """The embedding model was a bare name in the recipe: not pinned, and always pooled by the mean."""
    if name := fields["recipe"].fields.pop("embeddings", None):
        kind = "folder" if Path(name).is_dir() or Path(name).is_absolute() else "hub"
        fields["schema"].fields["embedder"] = Tagged("embedder", {"name": name, "kind": kind, "pooling": "mean"})


def _calibration(fields: Fields) -> None:
    """A fourth offset, "trim", moved the rows of the network after it. The other three can do the same."""
    shift, lean, offset, trim = (fields.pop(name, 0.0) for name in ("shift", "lean", "offset", "trim"))
    fields.update(flat_offset=shift - trim, network_offset=lean + fields["scale"] * trim, final_offset=offset + trim)


def _experience(fields: Fields) -> None:
    """The support of twelve ways was kept, in place of their mean."""
    boost, steady, free = 1.0, 0.0, 1.0
    if (support := fields["support"]) is not None:
        # Four boosts, each with a class mix that is free, neither or steady.
        proba = softmax(np.log(np.outer([0.1, 0.25, 0.45, 0.2], [0.6, 0.2, 0.2])) + support.reshape(4, 3))
        boosts, (free, _, steady) = proba.sum(axis=1), proba.sum(axis=0)
        boost = boosts @ [0, 0.5, 1, 2] if boosts[0] <= 0.5 else 0.0
        steady *= max(1 - (np.mean(fields["trials"].get("drift", 0.0)) / 0.15) ** 2, 0.0)
    way = {"boost": boost, "steady": steady * (not fields["balanced"]), "free": free * (not fields["balanced"])}
    fields.update(class_offset=fields["tilt"], approach=Tagged("approach", way))


def _model(fields: Fields) -> None:
    """A recipe's rules are dropped, and what held-out scopes had shown becomes the model's only way to adapt."""
    (kind, recipe), target = fields.pop("recipe"), {"classes": fields.pop("classes")}
    flat = {"linear": recipe.pop("flat"), "row_counts": recipe.pop("row_counts")}
    fields.update(target=Tagged("tags" if kind == "tagging" else "classes", target), flat=Tagged("flat", flat))
    if kind == "paper":
        fields["paper"] = Tagged(kind, recipe)
        return
    learned = _inner(recipe, "experience")
    flat |= {name.removeprefix("training_"): value for name, value in (recipe | learned).items() if name in _FLAT}
    fields.update(validation=recipe.get("validation"), added=learned.get("new_classes", 0))
    way = list(_inner(learned, "approach").values()) or [1, 0, 1]
    temperature, misnamed = 1 / learned.get("sharpness", 1), 0.0
    if kind == "tagging":
        flat["informing"], target["thresholds"] = _informing(recipe["informing"])
        fields["planner"], target["power"], way, temperature = "tags", 1 / temperature, [way[0], 0], 1.0
        if recipe.get("drift") and (measurements := _standardised(flat, len(target["classes"]))):
            fields["measurements"], way = measurements, [1, 1]
    if measured := _inner(recipe, "measurements"):
        space, profile, tempering = (_inner(measured, name) for name in ("space", "profile", "tempering"))
        del space["rows"], space["steadiness"]
        profile["picture"] = np.column_stack([profile["picture"], profile.pop("picture_labels")])
        profile.update(gauge=measured["gauge"], origin=0.0, space=measured["space"])
        fields["measurements"] = Tagged("measurements", profile)
        if old := _inner(measured, "way"):
            fields["planner"], misnamed = "mixture", 0.03
            way = [0, 0.3, 0.7] if old["flat"] < 0.5 and space["scopes"] > 1 else [0, 1, 0.3]
            temperature = max(tempering["temperature"] * (0.2 if tempering["proportional"] else 1), 1)
    only = {"ways": way, "priors": 1, "temperatures": temperature, "misnamed": misnamed}
    table = {name: np.array([value], float) for name, value in only.items()}
    fields["rehearsals"] = Tagged("rehearsals", table | _trials(learned.get("trials")))


def _standardised(flat: Fields, n_tags: int) -> Tagged | None:
    """Tags kept no record of their numbers, but those were standardised, which is enough to subtract a shift."""
    parts = _inner(_inner(flat, "linear"), "features")["parts"]
    if not (numbers := [part.fields for part in parts if part.fields["block"] == "numbers"]):
        return None
    ones = np.ones(len(names := numbers[0]["names"]))
    features = Tagged(
        "feature-map", {"parts": (Tagged("weighting", {"block": "numbers", "names": names, "scale": ones}),)}
    )
    scale = {"origin": 0 * ones, "knee": ones, "gain": ones, "span": 5 * ones, "axes": np.zeros((len(ones), 0))}
    tags = {"origin": 0.0, "means": np.zeros((n_tags, len(ones))), "counts": flat["mix"] * flat["rows"]}
    gauge = Tagged("gauge", scale | {"features": features})
    return Tagged("measurements", tags | {"gauge": gauge, "deviation": ones, "usual": np.nan * ones})


def _trials(trials: Fields | None) -> Fields:
    """Each held-out scope is a rehearsal of a whole scope, with no signs."""
    if not trials:
        return {}
    count, errors = len(trials["rows"]), trials["error"][:, None]
    return {
        "unit": "scopes",
        "scopes": count,
        "kinds": np.full(count, "whole"),
        "sizes": trials["rows"],
        "signs": np.zeros((count, 0)),
        "losses": errors,
        "errors": errors,
        "doubts": trials["expected_error"][:, None],
        "limits": np.array([np.inf, np.inf, np.max(trials.get("novelty", 1))]),
        "passages": bool(np.any(trials.get("passage"))),
        "departure": np.max(trials.get("departure", 0)),
    }


def _informing(record: Tagged) -> tuple[Tagged, Any]:
    """Without its thresholds, which are now the target's."""
    record.fields.pop("spare", None)
    return record, record.fields.pop("thresholds")


def _predictor(fields: Fields) -> None:
    """Tags had a map of their own, which also took the scope's shift out of their logits."""
    if (record := fields.get("calibration")) and record.tag == "tag-map":
        maps, flat = record.fields, _inner(_inner(fields, "model"), "flat")
        flat["informing"] = _informing(maps["informing"])[0]
        _inner(flat, "linear")["intercept"] += maps["shift"]
        calibration = {"temperature": maps["temperature"], "evening": maps["offset"] * maps["temperature"]}
        fields.update(calibration=Tagged("calibration", calibration), neighbourhoods=maps["neighbourhoods"])


def _centres(fields: Fields) -> None:
    del fields["shift"], fields["shift_variance"]


def _placer(fields: Fields) -> None:
    old = fields.pop("placement").fields
    fields.update({name: old[name] for name in ("neighbours", "flat_weight", "flat_offset", "doubt")})
    turn, opinion = np.vstack([old["rescale"], old["offset"]]), np.vstack([old["slopes"], old["intercepts"]])
    fields.update(turn=turn, opinion=opinion, opinion_weight=old["prior_weight"])


def _scope(fields: Fields) -> None:
    features, spelled, passage = (fields.pop(name, None) for name in ("global_features", "spelled", "passage"))
    if features is not None:
        fields["terms"] = Tagged(
            "terms", {"logits": 0 * fields["flat_proba"], "features": features, "spelled": spelled or ()}
        )
    if passage:
        fields["alerts"] = (f"{passage[1]:,} rows repeat a passage that training never had (“{passage[0]} …”).",)
    for name in ("own_logits", "lengths"):
        fields.pop(name, None)
    predictor = _inner(fields, "predictor")
    if (count := _inner(_inner(predictor, "model"), "rehearsals").get("scopes")) and not predictor.get("from_base"):
        fields["advice"] = Tagged("advice", {"likeness": np.full(count, 1 / count), "weights": np.ones(1)})


def _inner(fields: Fields, name: str) -> Fields:
    """The fields of the record under this name, or none."""
    return record.fields if (record := fields.get(name)) else {}
