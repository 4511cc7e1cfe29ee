"""The standing spot check: a share of judged runs joins the review queue as their verdicts arrive."""

from dataclasses import dataclass

from agentlens_otel.config import Config
from agentlens_otel.model import EvalResult
from agentlens_otel.store.database import Database
from agentlens_otel.store.draws import Draws
from agentlens_otel.store.ledger import DAY
from agentlens_otel.store.rates import verdict_totals
from agentlens_otel.store.results import StoredRun
from agentlens_otel.store.windows import HOUR
from agentlens_otel.trust.drawing import Candidate, chance_per_label, queue_place, review_number
from agentlens_otel.trust.rates import VerdictSums

_FORECAST_SECONDS = 60


@dataclass(slots=True)
class _Forecast:
    """One version's verdicts of the last day, taken as a guide to the coming ones."""

    passed: VerdictSums
    failed: VerdictSums
    # How many whole hours they go back.
    hours: int
    made: float
    uses: int = 0

    @property
    def runs(self) -> int:
        return self.passed.runs + self.failed.runs

    def is_stale(self, now: float) -> bool:
        return now - self.made > _FORECAST_SECONDS or self.uses > self.runs / 10

    def runs_left_today(self, now: float) -> float:
        if self.hours < 2:
            # Too short a history to tell a burst from steady traffic: expect as many again.
            return self.runs
        return self.runs * (DAY - now % DAY) / (self.hours * HOUR + now % HOUR)


class SpotCheck:
    def __init__(self, db: Database, config: Config) -> None:
        self._db = db
        self._settings = config.review
        self._forecasts: dict[tuple[str, str], _Forecast] = {}

    def consider(self, stored: StoredRun, result: EvalResult, now: float) -> None:
        """Perhaps queue a judge's verdict, which is already stored."""
        if result.passed is None or not result.probability or not self._settings.spot_check:
            return
        forecast = self._forecast(result, now)
        candidate, number = (
            Candidate(stored.key, result.passed, result.probability),
            review_number(stored.key),
        )

        def chance(share: float) -> float:
            if not (forecast.passed if candidate.passed else forecast.failed).runs:
                return 1.0
            return min(
                1.0, share * forecast.runs * chance_per_label(candidate, forecast.passed, forecast.failed)
            )

        if number >= chance(self._settings.spot_check):
            return
        draws, day = Draws(self._db, result.evaluator, result.version), int(now // DAY)
        with self._db.transaction():
            self._db.lock(f"spot check {result.evaluator}")
            room = self._settings.per_day - draws.spot_checks_on(day)
            # Spread over the day: a cap used up by noon would leave the evening's runs out of the sample.
            paced = chance(min(self._settings.spot_check, room / max(1, forecast.runs_left_today(now))))
            if room > 0 and number < paced:
                draws.add([(stored.key, paced, queue_place(stored.key))], day)

    def _forecast(self, result: EvalResult, now: float) -> _Forecast:
        version = (result.evaluator, result.version)
        forecast = self._forecasts.get(version)
        if forecast is None or forecast.is_stale(now):
            hour = int(now // HOUR)
            totals = verdict_totals(self._db, *version, range(hour - 24, hour + 1))
            forecast = _Forecast(totals.passed, totals.failed, hour - totals.first_hour, now)
            self._forecasts[version] = forecast
        forecast.uses += 1
        return forecast
