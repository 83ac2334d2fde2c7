"""What the user says about the columns of a file. Imports nothing heavy."""

from __future__ import annotations

from dataclasses import dataclass

from pp_scope.errors import InputError


@dataclass(frozen=True)
class Roles:
    """For rows to predict. Each field matches the flag of the same name, and most name columns."""

    scope: str | None = None
    text: tuple[str, ...] = ()
    vectors: tuple[str, ...] = ()
    id: str | None = None
    known: str | None = None
    base_proba: tuple[str, ...] = ()
    base_logits: tuple[str, ...] = ()
    base_label: str | None = None
    base_accuracy: float | None = None
    classes: tuple[str, ...] = ()
    class_mix: tuple[str, ...] = ()
    strength: float | None = None
    embeddings: str | None = None
    time: str | None = None
    keep: tuple[str, ...] = ()
    new_classes: bool = False
    zero_shot: bool = False
    numeric: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.zero_shot and not self.has_base:
            raise InputError("`zero_shot` describes another classifier, so it needs `base_proba` or `base_label`")
        if self.classes and not self.has_base:
            raise InputError("`classes` lists another classifier's classes, so it needs `base_label` or `base_proba`")

    @property
    def has_base(self) -> bool:
        """Whether the file holds another classifier's answers."""
        return bool(self.base_proba or self.base_logits or self.base_label)


@dataclass(frozen=True)
class TrainingRoles:
    """For labelled rows. Each field matches the flag of the same name, and most name columns."""

    label: str = "label"
    scope: str | None = None
    time: str | None = None
    weight: str | None = None
    text: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    vectors: tuple[str, ...] = ()
    all_columns: bool = False
    width: int | None = None
    tags: tuple[str, ...] = ()
