"""A pytest plugin for machines on which nothing can be installed: a missing package is a skip."""

import re

import pytest


def _skipped_if_missing(report):
    missing = r"ModuleNotFoundError: No module named '(?!gpuload|tests|benchmarks)(\w+)"
    if report.failed and (found := re.search(missing, report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {found[1]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skipped_if_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skipped_if_missing((yield))
