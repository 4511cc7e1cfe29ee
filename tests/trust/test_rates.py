import random
import statistics

import pytest

from agentlens_otel.trust.drawing import Candidate, draw
from agentlens_otel.trust.rates import corrected_rate, judge_rate, labels_to_halve, sums_of


def labelled(passes, fails, on_passes, on_fails):
    """People disagree with a tenth of the passes and a fifth of the fails."""
    passed, failed = sums_of([(True, 1.0)] * passes + [(False, 1.0)] * fails)
    for n in range(on_passes):
        passed.add_label(n % 10 > 0, 1.0, 0.5)
    for n in range(on_fails):
        failed.add_label(n % 5 == 0, 1.0, 0.5)
    return passed, failed


def test_no_runs_is_no_rate_rather_than_zero():
    assert (judge_rate(*sums_of([])), corrected_rate(*sums_of([]))) == (None, None)


@pytest.mark.parametrize("probability", [0, -0.1, 1.01, float("nan")])
def test_an_impossible_probability_is_refused(probability):
    with pytest.raises(ValueError, match="above 0 and at most 1"):
        sums_of([(True, probability)])


def test_the_labels_that_are_asked_for_do_halve_the_interval():
    before = labelled(80_000, 20_000, 70, 30)
    more = labels_to_halve(*before)

    after = labelled(80_000, 20_000, 70 + round(0.7 * more), 30 + round(0.3 * more))

    assert corrected_rate(*after).width == pytest.approx(corrected_rate(*before).width / 2, rel=0.03)


def test_labels_cannot_halve_an_interval_that_rests_on_few_runs():
    assert labels_to_halve(*labelled(80, 20, 40, 10)) is None


def traffic(seed):
    generator = random.Random(seed)
    return [Candidate((f"{seed}", f"{n}"), n % 10 > 0, generator.choice([0.05, 1.0])) for n in range(300)]


def test_a_larger_draw_holds_a_smaller_one_at_no_lower_chance():
    small, large = draw(traffic(0), 20), draw(traffic(0), 50)

    assert (len(small), len(large)) == (20, 50)
    assert all(large[key] >= chance for key, chance in small.items())


def test_stored_chances_are_the_true_ones():
    """Weighting by them counts the population."""
    counted = [sum(1 / chance for chance in draw(traffic(seed), 100).values()) for seed in range(300)]

    assert statistics.fmean(counted) == pytest.approx(300, rel=0.04)
