from benchmarks.rate_coverage import SCENARIOS, coverage, simulate


def test_the_corrected_rate_covers_the_truth_where_the_plain_mean_does_not():
    outcomes = [simulate(scenario, seed) for scenario in SCENARIOS for seed in range(25)]

    assert coverage([outcome["corrected rate"] for outcome in outcomes]) >= 0.93
    assert coverage([outcome["plain mean"] for outcome in outcomes]) < 0.2
