"""Sampling less as the judge queue fills, so that every run keeps a chance for as long as possible."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True, slots=True)
class QueueRoom:
    """How full the queue is, in jobs."""

    pending: int = 0
    limit: int = 2**62

    @property
    def free(self) -> int:
        return self.limit - self.pending

    def takes_all(self, most_jobs: int) -> bool:
        """Whether a batch that brings at most this many jobs can come in as it is."""
        return self.pending <= self.limit / 2 and most_jobs <= self.free

    def after(self, jobs: int) -> Self:
        return replace(self, pending=self.pending + jobs)

    def share(self, wanted_jobs: float) -> float:
        """The factor for the probabilities of a batch of runs that would bring this many jobs."""
        half, free = self.limit / 2, max(0, self.free)
        # This falls smoothly, so under steady overload it settles where the judge just keeps up.
        by_fill = min(1.0, free / half) ** 2
        # More of a burst may follow, so one batch aims at a third of what is left of the upper half.
        allowed = max(0.0, half - self.pending) + min(half, free) / 3
        return min(by_fill, allowed / wanted_jobs) if wanted_jobs and free else by_fill
