"""Choosing judged runs for people to label, each with a known chance."""

import bisect
import hashlib
import heapq
import math
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from agentlens_otel.trust.rates import VerdictSums, pass_quota, sums_of

COMMON_SHARE = 0.2
# A period needs this many labels to be weighed by itself.
_PERIOD_LABELS = 10


class Candidate(NamedTuple):
    """A judged run that may be drawn, with its verdict and the chance that it had of being judged."""

    key: tuple[str, str]
    passed: bool
    p_judged: float
    # Where some runs like it are held back from the draw: the share that is not, and what sets this draw
    # apart.
    offered_share: float = 1.0
    salt: str = ""


def random_number(purpose: str, key: tuple[str, str]) -> float:
    """A run's own number in [0, 1): always the same for one purpose, and unrelated between purposes."""
    digest = hashlib.blake2b(f"{purpose}:{key[0]}:{key[1]}".encode(), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


def review_number(key: tuple[str, str], salt: str = "") -> float:
    """A draw takes the runs whose number is below their chance, so a larger draw holds a smaller one."""
    return random_number(f"review{salt}", key)


def queue_place(key: tuple[str, str]) -> float:
    """Unrelated to that number, so that the start of a queue is as fair a draw as all of it."""
    return random_number("place", key)


def is_common(key: tuple[str, str]) -> bool:
    """Whether a drawn run is also given to a second person, to measure how well people agree."""
    return random_number("common", key) < COMMON_SHARE


def chance_per_label(candidate: Candidate, passed: VerdictSums, failed: VerdictSums) -> float:
    """A run's chance of review for each label wanted. It gives the labels of one verdict equal weight."""
    quota = pass_quota(passed, failed)
    share, sums = (quota, passed) if candidate.passed else (1 - quota, failed)
    return share / (candidate.p_judged * candidate.offered_share * sums.weight)


def draw(
    candidates: Sequence[Candidate], wanted: int, labelled: Collection[tuple[str, str]] = ()
) -> dict[tuple[str, str], float]:
    """The smallest draw that holds `wanted` runs not yet labelled, with each drawn run's chance.

    This is priority sampling: the draw grows until just before it would take one run too many.
    """
    sums = sums_of((each.passed, each.p_judged * each.offered_share) for each in candidates)
    chances = [chance_per_label(each, *sums) for each in candidates]
    # The number of labels wanted at which each run enters the draw.
    entries = [
        review_number(each.key, each.salt) / chance for each, chance in zip(candidates, chances, strict=True)
    ]
    fresh = (entry for each, entry in zip(candidates, entries, strict=True) if each.key not in labelled)
    first = heapq.nsmallest(wanted + 1, fresh)
    size = first[wanted] if len(first) > wanted else float("inf")
    return {
        each.key: min(1.0, size * chance) * each.offered_share
        for each, chance, entry in zip(candidates, chances, entries, strict=True)
        if entry < size
    }


def labelled_periods(
    drawn_from: Collection[tuple[float, float]], times: Sequence[float]
) -> list[tuple[float, float]]:
    """The stretches of time that labels speak for, each from its start up to but not including its end.

    Takes the first and last time that each label was drawn from, and the times of the labelled runs. Time
    is cut where a draw begins or ends, since more of one draw may have been labelled than of another.
    """
    spans = sorted({(first, math.nextafter(last, math.inf)) for first, last in drawn_from})
    ordered, periods, reach = sorted(times), list[tuple[float, float]](), -math.inf

    def labels_in(start: float, end: float) -> int:
        return bisect.bisect_left(ordered, end) - bisect.bisect_left(ordered, start)

    ends = dict(spans)
    for start, end in pairwise(sorted({edge for span in spans for edge in span})):
        reach = max(reach, ends.get(start, reach))
        if end > reach:
            continue
        adjoins = bool(periods) and periods[-1][1] == start
        if adjoins and (labels_in(*periods[-1]) < _PERIOD_LABELS or not labels_in(start, end)):
            start = periods.pop()[0]
        periods.append((start, end))
    return periods
