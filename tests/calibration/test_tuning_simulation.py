"""A few seeded trials of benchmarks/tuning.py, through the real commands."""

from benchmarks.tuning import GAIN, LENIENT, NO_GAIN, simulate


def test_a_change_that_only_fits_the_labels_is_seldom_adopted():
    trials = [
        simulate(scenario, seed, runs=40, labels=30) for scenario in (NO_GAIN, LENIENT) for seed in range(5)
    ]

    assert sum(adopted for adopted, _ in trials) / len(trials) <= 0.05


def test_the_corrected_rate_holds_the_truth_after_tuning():
    assert [simulate(GAIN, seed, runs=50, labels=30)[1] for seed in range(2)] == [True] * 2
