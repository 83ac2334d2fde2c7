import pytest
from hypothesis import settings

from comparisons.data import DATA

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    if not (DATA / "reuters_topics.csv").exists():
        pytest.skip(f"the public data sets are not in {DATA}; set PP_SCOPE_DATA")
    return DATA
