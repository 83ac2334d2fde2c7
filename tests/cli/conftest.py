import pytest

from tests.support.cli import run


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, run("demo", "-o", folder)


@pytest.fixture(scope="session")
def demo(demo_run):
    """The demo's folder, with train.csv, new.csv, model.ppscope and predictions.csv. Do not change them."""
    return demo_run[0]
