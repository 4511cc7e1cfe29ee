"""Tuning in the background, for the pages."""

import logging
import threading
from dataclasses import dataclass

from agentlens_otel.background import describe, start_thread
from agentlens_otel.calibration.tuning import Tuner
from agentlens_otel.calibration.tuning_result import Tuning
from agentlens_otel.errors import InputError, StoreError

log = logging.getLogger("agentlens_otel")


@dataclass(frozen=True, slots=True)
class TuningRun:
    """One judge's latest tuning. It is still under way while it has neither a result nor an error."""

    started: float
    tuning: Tuning | None = None
    error: str = ""

    @property
    def is_under_way(self) -> bool:
        return not (self.tuning or self.error)


class TuningRuns:
    """Tunes a judge on a thread, once at a time. After a restart, the cache gives the result again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[str, TuningRun] = {}

    def latest(self, evaluator: str) -> TuningRun | None:
        return self._latest.get(evaluator)

    def start(self, tuner: Tuner, now: float) -> None:
        name = tuner.judge.name
        with self._lock:
            if not (name in self._latest and self._latest[name].is_under_way):
                self._latest[name] = TuningRun(now)
                start_thread("tuning", lambda: self._latest.update({name: _finished(tuner, now)}))


def _finished(tuner: Tuner, now: float) -> TuningRun:
    try:
        return TuningRun(now, tuner.run(now))
    except (InputError, StoreError) as error:
        return TuningRun(now, error=str(error))
    except Exception as error:
        log.error("agentlens-otel: tuning failed: %s", describe(error))
        return TuningRun(now, error=f"that is a bug: {describe(error)}")
