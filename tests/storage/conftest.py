import pytest

from pp_scope import ScopeClassifier
from tests.support import help_desk
from tests.support.embedders import hub_model  # noqa: F401


@pytest.fixture(scope="session")
def texts():
    return help_desk.new_scope()["text"].tolist()


@pytest.fixture(scope="session")
def model():
    train = help_desk.training()
    return ScopeClassifier(strength=1.0).fit(train["text"], train["label"])


@pytest.fixture(scope="session")
def folder(tmp_path_factory, model, texts):
    """Holds the files model, scope and predictor. Tests may add others."""
    folder, scope = tmp_path_factory.mktemp("saved"), model.adapt(texts)
    for name, value in {"model": model, "scope": scope, "predictor": scope.predictor}.items():
        value.save(folder / name)
    return folder
