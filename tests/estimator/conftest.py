import pytest

from pp_scope import ScopeClassifier
from tests.support import help_desk
from tests.support.embedders import hub_model  # noqa: F401


@pytest.fixture(scope="session")
def train():
    return help_desk.training()


@pytest.fixture(scope="session")
def new():
    return help_desk.new_scope()


@pytest.fixture(scope="session")
def model(train):
    """Shared, so do not change it. Its strength is given, so that it never backs off."""
    return ScopeClassifier(strength=1.0).fit(train["text"], train["label"])
