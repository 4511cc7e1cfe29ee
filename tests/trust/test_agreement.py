import random

import pytest

from agentlens_otel.trust.agreement import cohens_kappa, rank_correlations
from agentlens_otel.trust.intervals import Interval, difference


@pytest.mark.parametrize(("n", "agreement"), [(30, 0.95), (100, 0.8)])
def test_kappas_interval_covers_the_truth(n, agreement):
    generator, covered = random.Random(1), 0
    for _ in range(400):
        human = [generator.random() < 0.5 for _ in range(n)]
        kappa = cohens_kappa(human, [each == (generator.random() < agreement) for each in human])
        covered += kappa.low <= 2 * agreement - 1 <= kappa.high

    assert 0.92 <= covered / 400 < 1


def test_perfect_agreement_on_a_few_labels_is_no_certainty():
    scores = [1, 2, 3, 4, 5, 6]
    figures = [cohens_kappa("ppff", "ppff"), *rank_correlations(scores, scores)[:2]]

    assert all(figure.estimate == pytest.approx(1) and figure.low < 0.7 for figure in figures)


def test_a_difference_adds_the_margins_that_face_each_other():
    change = difference(Interval(0.5, 0.38, 0.53), Interval(0.7, 0.66, 0.75))

    assert change.to_json() == pytest.approx({"estimate": 0.2, "low": 0.15, "high": 0.33})
