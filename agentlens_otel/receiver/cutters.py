"""Remembering where the large traces of the moment have got to, which spares reading their sections again."""

import threading
from collections.abc import Collection

from agentlens_otel.assembly.sections import SectionCutter
from agentlens_otel.store.spool_sections import Sections

_MAX_BYTES = 16 * 2**20


class Cutters:
    """Keeps the latest traces' cutters. One that is taken is no other thread's until it is put back."""

    def __init__(self, sections: Sections, id_keys: Collection[str]) -> None:
        self._id_keys = id_keys
        self._sections = sections
        self._lock = threading.Lock()
        self._latest: dict[str, tuple[SectionCutter, int]] = {}

    def take(self, trace_id: str) -> SectionCutter:
        with self._lock:
            cutter, _ = self._latest.pop(trace_id, (None, 0))
        # Another replica may have added sections, or they may have been removed.
        if cutter and cutter.position == self._sections.position(trace_id):
            return cutter
        return SectionCutter(self._sections.of([trace_id]).get(trace_id, []), self._id_keys)

    def put_back(self, trace_id: str, cutter: SectionCutter) -> None:
        """Call once its sections are committed."""
        with self._lock:
            total = sum(size for _, size in self._latest.values()) + cutter.size
            while total > _MAX_BYTES and self._latest:
                total -= self._latest.pop(next(iter(self._latest)))[1]
            self._latest[trace_id] = cutter, cutter.size
