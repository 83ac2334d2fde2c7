"""What a page has room for."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

#: The values of ``max_error`` at which a page shows the share of rows that pass.
MAX_ERRORS = np.arange(101) / 100


def leading(ranked: NDArray[np.intp], is_new: NDArray[np.bool_], count: int) -> NDArray[np.intp]:
    """The first ``count`` of the ranked features, with half of the places kept for new ones."""
    reserved = np.flatnonzero(is_new[ranked])[: count // 2]
    others = np.setdiff1d(np.arange(len(ranked)), reserved)[: count - len(reserved)]
    return ranked[np.union1d(reserved, others)]
