"""The report's examples for tags: each row is shown by the tag that adapting changed, or that is most in doubt."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pp_scope.features.kinds import Data
from pp_scope.scope.digest import Digest, digest_of
from pp_scope.scope.tags.explanation import explain_tag
from pp_scope.scope.tags.solution import TagSolution


class TagDigest(Digest):
    scope: TagSolution

    def __init__(self, scope: TagSolution, X: Data, ids: Any) -> None:
        super().__init__(scope, X, ids)
        chosen = scope.indicator[: self.n]
        changed = chosen != (self.flat_proba >= scope.thresholds)
        self.labels = self.flat_labels = (changed + np.abs(self.proba - self.flat_proba)).argmax(axis=1)

    def _parts(self, row: int) -> pd.DataFrame:
        """For a tag that the row lost, what spoke against it."""
        parts = explain_tag(self.scope, row, self.scope.classes[tag := self.labels[row]])
        sign = 1 if self.proba[row, tag] >= self.scope.thresholds[tag] else -1
        return parts.assign(contribution=sign * parts["contribution"])

    def _changed(self, row: int) -> dict[str, Any]:
        tag = int(self.labels[row])
        return super()._changed(row) | {"label": (tag, float(self.proba[row, tag]))}

    def _leading(self, row: int) -> list[int]:
        return np.resize(np.argsort(np.abs(self.proba[row] - 0.5), kind="stable"), 2).tolist()


digest_of.register(TagSolution, TagDigest)
