import os

import pytest
from hypothesis import settings

from comparisons.data import DATA

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))


def _no_skips_in_ci(report):
    """CI has every data set, model and package, so there a skip would hide a check that no longer runs.

    scikit-learn skips one check of its own, of the array API, which the estimators do not claim to support.
    """
    skipped = report.skipped and not hasattr(report, "wasxfail") and "array_api" not in report.nodeid
    if skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"skipped under CI: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def data_dir():
    if not (DATA / "reuters_topics.csv").exists():
        pytest.skip(f"the public data sets are not in {DATA}; set PP_SCOPE_DATA")
    return DATA
