"""One adapted scope whose rows have tags."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import pandas as pd

from pp_scope import storage
from pp_scope.errors import InputError
from pp_scope.features.kinds import Data
from pp_scope.io.output import PathLike
from pp_scope.network import Floats
from pp_scope.scope.result import Scope
from pp_scope.scope.tags import health  # noqa: F401 (it registers itself)
from pp_scope.scope.tags.explanation import explain_tag, tag_reasons
from pp_scope.scope.tags.solution import TagSolution

if TYPE_CHECKING:
    from pp_scope.audit.several import Audits

_NO_CLASS = "a row may rightly have no tag, so new ones are not sought; see features() for the scope's new words"


class TagScope(TagSolution, Scope):
    """The result of `TagClassifier.adapt`: a `Scope` whose classes are tags, of which a row may have any number.

    A row counts as wrong, in ``confidence``, `health` and review, if any of its tags is wrong or missing.

    Attributes
    ----------
    proba, flat_proba
        (n, T): the probability that each row has each tag, after and before adapting. Rows do not sum to one.
    network, posterior
        ``network[t]`` is the binary `Network` of tag t. The posterior has a column for each tag.
    own_logits, lengths
        What each tag's own weights said of each row, and the log of its number of words, for `explain`.
    """

    def __repr__(self) -> str:
        return f"TagScope({len(self.proba)} rows, {len(self.classes)} tags, {self.status})"

    def save(self, path: PathLike) -> None:
        """Write the whole scope, with each row's features. ``predictor.save`` writes only what serving needs."""
        storage.save(path, "tag-scope", self)

    @property
    def unfamiliar(self) -> Floats:
        """Not for tags, since a row may rightly have none."""
        raise InputError(_NO_CLASS)

    def new_groups(self, X: Data | None = None) -> pd.DataFrame:
        """Not for tags, since a row may rightly have none."""
        raise InputError(_NO_CLASS)

    def shift(self) -> pd.DataFrame:
        """Not for tags, whose shift is one of the logits."""
        raise InputError("for tags, the shift is not traced to measurements; explain() shows what it did to a tag")

    def explain(self, row: int, tag: Hashable | None = None) -> pd.DataFrame:
        """What moved one tag of this row: ``contribution`` sums to its log-odds.

        By default it is a tag that adapting changed, or else the most probable. ``attrs`` holds ``tag``, ``score``,
        which is the sum, and ``threshold``, the score from which the row has the tag.
        """
        return explain_tag(self, row, tag)

    def reasons(self, row: int, n: int = 3) -> str:
        """The ``n`` features that speak most for each of this row's tags."""
        return tag_reasons(self, row, n)

    def audit(  # type: ignore[override]
        self, *, tags: Iterable[Hashable] | None = None, table: pd.DataFrame | None = None, **options: Any
    ) -> Audits:
        """Check ``proba`` and ``labels`` against a sampler, tag by tag. The verdict is the worst of theirs.

        By default it takes five ``tags``: any whose output does not follow from EP's answer, and then those that
        coupling moved most. The other arguments are those of `Scope.audit`.
        """
        from pp_scope.scope.tags.auditing import audit_tags

        return audit_tags(self, tags, table, options)
