import math

import pytest

from agentlens_otel.trust.comparison import gate, paired_bootstrap, paired_change, score_change, win_rate
from agentlens_otel.trust.intervals import Interval


def test_paired_change_matches_a_worked_case():
    half = 1.96 * math.sqrt((0.03 + 0.11 - 0.08**2) / 100)

    assert paired_change(2, 10, 98).to_json() == pytest.approx(
        {"estimate": -8 / 98, "low": -0.08 - half, "high": -0.08 + half}
    )


@pytest.mark.parametrize(
    ("change", "lenient", "strict"),
    [
        pytest.param(paired_change(0, 20, 200), "fail", "fail", id="clear drop"),
        pytest.param(paired_change(1, 3, 50), "inconclusive", "fail", id="drop within chance"),
        pytest.param(paired_change(0, 0, 1000), "pass", "pass", id="no change in many cases"),
        pytest.param(paired_change(0, 0, 10), "inconclusive", "inconclusive", id="no change in few"),
        pytest.param(Interval(0.88 - 0.9, -0.03, -0.01), "inconclusive", "inconclusive", id="at the limit"),
    ],
)
def test_gate(change, lenient, strict):
    assert (gate(change), gate(change, strict=True)) == (lenient, strict)


def test_the_bootstrap_is_repeatable_and_uses_the_pairing():
    baseline = [n / 50 for n in range(5, 50)]
    candidate = [score - (0.1 if n % 2 else 0.05) for n, score in enumerate(baseline)]

    change = score_change(baseline, candidate)

    assert change == paired_bootstrap(baseline[::-1], candidate[::-1])
    assert -0.085 < change.low < change.estimate < change.high < -0.065


def test_one_graded_case_proves_nothing():
    assert gate(score_change([0.75], [0.25])) == "inconclusive"


def test_scores_of_nought_and_one_use_the_closed_form():
    assert score_change([1.0, 1.0, 0.0, 1.0], [0.0, 0.0, 1.0, 1.0]) == paired_change(1, 2, 4)


def test_a_tie_is_half_a_win():
    rate = win_rate(wins=6, losses=2, ties=2)

    assert (rate.estimate, rate.low) == pytest.approx((0.7, (1 + paired_change(6, 2, 10).low) / 2))


def test_no_cases_is_refused():
    with pytest.raises(ValueError, match="0 cases"):
        score_change([], [])
