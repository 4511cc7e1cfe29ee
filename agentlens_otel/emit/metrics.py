"""Our metric instruments, with a cap on how many values a label can take."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from opentelemetry.metrics import CallbackOptions, Meter, Observation

from agentlens_otel.emit.names import COUNTERS
from agentlens_otel.errors import StoreError
from agentlens_otel.model import USUAL_OUTCOMES, EvalResult
from agentlens_otel.store.slices import Slice

Labels = Mapping[str, str]
OTHER = "__other__"
_SCORE_BOUNDS = [step / 10 for step in range(11)]
_SECONDS_BOUNDS = [0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 300, 1800, 21600]
# Labels whose values come from our configuration or code, not from traffic.
_TRUSTED = {"evaluator", "version", "judge_model", "outcome", "decision", "criterion"}
# Problems come and go, so their gauges keep to the commonest instead of the first.
_TRUSTED |= {"problem"}


class Metrics:
    """Owns our instruments, and folds label values past the cap into one."""

    def __init__(self, meter: Meter, max_label_values: int) -> None:
        self._meter = meter
        self._max_label_values = max_label_values
        self._label_values: defaultdict[str, set[str]] = defaultdict(set)
        self._started: set[tuple[str, ...]] = set()
        self._counters = {
            name: meter.create_counter(f"agentlens.{name}", description=description)
            for name, description in COUNTERS.items()
        }
        self._scores = meter.create_histogram(
            "agentlens.evaluation.score",
            "",
            "Scores, unweighted",
            explicit_bucket_boundaries_advisory=_SCORE_BOUNDS,
        )
        self._timers = {
            name: meter.create_histogram(
                f"agentlens.{name}", "s", description, explicit_bucket_boundaries_advisory=_SECONDS_BOUNDS
            )
            for name, description in {
                "judge.duration": "How long a judge model took to answer",
                "verdict.delay": "From a run's assembly to its verdict",
            }.items()
        }
        for name in COUNTERS:
            if name.startswith(("spans.", "logs.", "traces.", "runs.")):
                self.add(name, 0)

    def add(self, name: str, amount: float, labels: Labels | None = None) -> None:
        self._counters[name].add(amount, labels and self._capped(labels))

    def add_one_of(self, name: str, amount: float, labels: Labels, key: str, values: Sequence[str]) -> None:
        """Add, and start the sibling series at zero: `increase()` misses a series' first step otherwise."""
        labels = self._capped(labels)
        family = (name, *(value for label, value in labels.items() if label != key))
        if family not in self._started:
            self._started.add(family)
            for value in values:
                self._counters[name].add(0, {**labels, key: value})
        self._counters[name].add(amount, labels)

    def time(self, name: str, seconds: float, labels: Labels) -> None:
        self._timers[name].record(max(0.0, seconds), labels)

    def evaluations(
        self, part: Slice, result: EvalResult, *, judge_model: str = "", weight: float = 1, times: int = 1
    ) -> None:
        """Count a result, or `times` equal ones."""
        labels = self._capped(
            {"service": part.service, "agent": part.agent, **dict(part.dimensions)}
            | {"evaluator": result.evaluator, "version": result.version, "judge_model": judge_model}
        )
        with_outcome = {**labels, "outcome": result.outcome}
        self.add_one_of("evaluations", times, with_outcome, "outcome", USUAL_OUTCOMES)
        self.add_one_of("evaluations.weighted", weight * times, with_outcome, "outcome", USUAL_OUTCOMES)
        self.add_one_of(
            "evaluations.weight_squared", weight**2 * times, with_outcome, "outcome", USUAL_OUTCOMES
        )
        if result.category and not result.error:
            with_category = {**labels, "category": result.category}
            self.add("categories", times, with_category)
            self.add("categories.weighted", weight * times, with_category)
        if result.score is None:
            return
        self.add("evaluation.score.weighted", result.score * weight * times, labels)
        for _ in range(times):
            self._scores.record(result.score, labels)
        for criterion, verdict in result.criteria.items():
            if verdict.score is None:
                continue
            one = {**labels, "criterion": criterion}
            outcome = "pass" if verdict.passed else "fail"
            self.add_one_of(
                "criteria.weighted", weight * times, one | {"outcome": outcome}, "outcome", USUAL_OUTCOMES[:2]
            )
            self.add("criterion.score.weighted", verdict.score * weight * times, one)

    def gauge(self, name: str, description: str, read: Callable[[], Iterable[tuple[Labels, float]]]) -> None:
        def observe(_: CallbackOptions) -> list[Observation]:
            try:
                # A gauge cannot be folded into another, so series past the cap are left out.
                return [
                    Observation(value, labels) for labels, value in read() if self._capped(labels) == labels
                ]
            except StoreError:
                return []

        self._meter.create_observable_gauge(name, [observe], description=description)

    def _capped(self, labels: Labels) -> dict[str, str]:
        capped = dict(labels)
        for name, value in labels.items():
            # Each evaluator has its own categories, so one that gives many does not crowd out the others'.
            key = f"{name} of {labels.get('evaluator')}" if name == "category" else name
            if name not in _TRUSTED and value != OTHER and value not in (known := self._label_values[key]):
                if len(known) < self._max_label_values:
                    known.add(value)
                else:
                    capped[name] = OTHER
        return capped
