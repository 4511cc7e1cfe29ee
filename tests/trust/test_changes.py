"""A few trials of each simulation. benchmarks/changes.py runs a thousand."""

import pytest

from benchmarks.changes import CASES, share


@pytest.mark.parametrize("case", CASES)
def test_simulated_releases(case):
    if case.startswith("like releases"):
        assert share(case, 100 if case == "like releases: any finding" else 40) <= 0.05
    else:
        assert share(case, 60 if "tool" in case else 20) >= 0.9
