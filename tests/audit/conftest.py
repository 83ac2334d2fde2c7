import pytest

from pp_scope.audit import audit
from tests.support.small_scopes import topical


@pytest.fixture(scope="session")
def sound():
    """The audit of a sound solver on 30 rows, too many to enumerate."""
    names = [f"word{place}" for place in range(24)]
    return audit(topical(), class_names=["ham", "spam"], feature_names=names, row_ids=range(100, 130))
