import pytest

from pp_scope import ScopeClassifier
from tests.support.wearers import training


@pytest.fixture(scope="session")
def clf():
    X, y, scopes = training()
    return ScopeClassifier().fit(X, y, scopes=scopes)


@pytest.fixture(scope="session")
def saved(clf, tmp_path_factory):
    clf.save(path := tmp_path_factory.mktemp("live") / "model.ppscope")
    return path
