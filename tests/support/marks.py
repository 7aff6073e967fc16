"""Marks that choose where, and in which tier, a test runs."""

import sys

import pytest

WINDOWS = sys.platform == "win32"


def posix_only(lacking):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows lacks {lacking}")


def linux_only(needed):
    return pytest.mark.skipif(sys.platform != "linux", reason=f"needs {needed}")


def slow_except(cases, *quick):
    """Cases for `parametrize`, of which only these few are in the quick tier."""
    return [pytest.param(case, marks=[] if case in quick else pytest.mark.slow) for case in cases]
