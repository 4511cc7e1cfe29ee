"""Queries that are right with any number of replicas. Metric names are given without `agentlens_`."""

from agentlens_otel.trust.intervals import Z

SERVICE = 'service=~"$service"'
EVALUATOR = 'evaluator=~"$evaluator"'
VERSION = 'version=~"$version"'
DECIDED = 'outcome=~"pass|fail"'
# Scores of two versions come from different instruments, so every query on scores groups by these.
INSTRUMENT = ("evaluator", "version")

Labels = tuple[str, ...]


def series(metric: str, *matchers: str) -> str:
    selector = ", ".join(('job=~"$job"', *matchers))
    return f"agentlens_{metric}{{{selector}}}"


def _aggregate(operator: str, by: Labels, operand: str) -> str:
    return f"{operator} by ({', '.join(by)}) ({operand})" if by else f"{operator}({operand})"


def increase(metric: str, *matchers: str, by: Labels = (), over: str = "$window") -> str:
    """Each process counts its own work, so counters add up."""
    return _aggregate("sum", by, f"increase({series(metric, *matchers)}[{over}])")


def per_minute(metric: str, *matchers: str, by: Labels = ()) -> str:
    return "60 * " + _aggregate("sum", by, f"rate({series(metric, *matchers)}[$__rate_interval])")


def stored(metric: str, *matchers: str, by: Labels = ()) -> str:
    """Each process reads the same value from the store, so a sum would multiply it."""
    return _aggregate("max", by, series(metric, *matchers))


def with_scope(figure: str, *matchers: str) -> str:
    """Adds the label `scope` to a figure by evaluator version: whether it is of runs or of conversations."""
    # One look at the whole range covers earlier versions too, also from before this metric was scraped.
    info = f"last_over_time({series('evaluator_info', *matchers)}[$__range] @ end())"
    scopes = _aggregate("max", (*INSTRUMENT, "scope"), info)
    return f"({figure}) * on ({', '.join(INSTRUMENT)}) group_left (scope) {scopes}"


def quantile(share: float, histogram: str, *matchers: str, by: Labels) -> str:
    return f"histogram_quantile({share}, {increase(f'{histogram}_bucket', *matchers, by=('le', *by))})"


def open_traces() -> str:
    """Each spool once, and each span processor, which holds its traces in memory and names no spool."""
    spooled = stored("traces_open", 'spool!=""', by=("job", "spool"))
    in_memory = series("traces_open", 'spool=""')
    return f"sum({spooled} or {in_memory})"


def share(outcome: str, metric: str, *matchers: str, by: Labels, over: str = "$window") -> str:
    """Of the passes and fails."""
    part = increase(metric, *matchers, f'outcome="{outcome}"', by=by, over=over)
    return f"{part} / ({increase(metric, *matchers, DECIDED, by=by, over=over)} > 0)"


def pass_rate(*matchers: str, by: Labels = (), over: str = "$window") -> str:
    return share("pass", "evaluations_weighted_total", *matchers, by=(*INSTRUMENT, *by), over=over)


def pass_rate_band(*matchers: str) -> tuple[str, str]:
    """The interval that `report` gives: Agresti and Coull's, at the effective sample size."""
    weight = increase("evaluations_weighted_total", *matchers, DECIDED, by=INSTRUMENT)
    squares = increase("evaluations_weight_squared_total", *matchers, DECIDED, by=INSTRUMENT)
    runs = f"({weight} ^ 2 / {squares})"
    padded = f"({runs} + {Z**2:.4f})"
    centre = f"(({runs} * {pass_rate(*matchers)} + {Z**2 / 2:.4f}) / {padded})"
    half = f"{Z:.2f} * sqrt((0.25 - ({centre} - 0.5) ^ 2) / {padded})"
    return f"clamp_min({centre} - {half}, 0)", f"clamp_max({centre} + {half}, 1)"
