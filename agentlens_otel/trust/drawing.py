"""Choosing judged runs for people to label, each with a known chance."""

import hashlib
import heapq
from collections.abc import Collection, Sequence
from typing import NamedTuple

from agentlens_otel.trust.rates import VerdictSums, pass_quota, sums_of


class Candidate(NamedTuple):
    """A judged run that may be drawn, with its verdict and the chance that it had of being judged."""

    key: tuple[str, str]
    passed: bool
    p_judged: float


def random_number(purpose: str, key: tuple[str, str]) -> float:
    """A run's own number in [0, 1): always the same for one purpose, and unrelated between purposes."""
    digest = hashlib.blake2b(f"{purpose}:{key[0]}:{key[1]}".encode(), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


def review_number(key: tuple[str, str]) -> float:
    """Every draw takes the runs whose random number is below their chance, so a larger draw holds a
    smaller one.
    """
    return random_number("review", key)


def queue_place(key: tuple[str, str]) -> float:
    """Unrelated to that number, so that the start of a queue is as fair a draw as all of it."""
    return random_number("place", key)


def chance_per_label(candidate: Candidate, passed: VerdictSums, failed: VerdictSums) -> float:
    """A run's chance of review for each label wanted. It gives the labels of one verdict equal weight."""
    quota = pass_quota(passed, failed)
    share, sums = (quota, passed) if candidate.passed else (1 - quota, failed)
    return share / (candidate.p_judged * sums.weight)


def draw(
    candidates: Sequence[Candidate], wanted: int, labelled: Collection[tuple[str, str]] = ()
) -> dict[tuple[str, str], float]:
    """The smallest draw that holds `wanted` runs not yet labelled, with each drawn run's chance.

    This is priority sampling: the draw grows until just before it would take one run too many.
    """
    sums = sums_of((each.passed, each.p_judged) for each in candidates)
    chances = [chance_per_label(each, *sums) for each in candidates]
    # The number of labels wanted at which each run enters the draw.
    entries = [review_number(each.key) / chance for each, chance in zip(candidates, chances, strict=True)]
    fresh = (entry for each, entry in zip(candidates, entries, strict=True) if each.key not in labelled)
    first = heapq.nsmallest(wanted + 1, fresh)
    size = first[wanted] if len(first) > wanted else float("inf")
    return {
        each.key: min(1.0, size * chance)
        for each, chance, entry in zip(candidates, chances, entries, strict=True)
        if entry < size
    }
