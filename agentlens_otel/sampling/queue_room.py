"""Sampling less as the judge queue fills, so that every run keeps a chance for as long as possible."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class QueueRoom:
    """How full the queue is, in jobs."""

    pending: int = 0
    limit: int = 2**62

    @property
    def free(self) -> int:
        return self.limit - self.pending

    def share(self, wanted_jobs: float) -> float:
        """The factor for the probabilities of a batch of runs that would bring this many jobs."""
        half = self.limit / 2
        if self.free <= 0:
            return 0.0
        if not wanted_jobs or (self.pending <= half and wanted_jobs <= self.free):
            return 1.0
        # This falls smoothly, so under steady overload it settles where the judge just keeps up.
        by_fill = min(1.0, self.free / half) ** 2
        # More of a burst may follow, so one batch takes at most half of what is left of the upper half.
        allowed = max(0.0, half - self.pending) + min(half, self.free) / 2
        return min(by_fill, max(1.0, allowed) / wanted_jobs)
