"""What makes `eval` itself fail: an agent that never ran, or a pass rate below the one asked for."""

from collections import Counter
from collections.abc import Iterator, Sequence

from agentlens_otel.offline.evaluation import CaseResult, Evaluation
from agentlens_otel.offline.gate import UNITS
from agentlens_otel.trust.intervals import EPSILON


def shortfalls(evaluation: Evaluation, fail_under: float | None) -> list[str]:
    """A sentence for each reason to fail."""
    cases = evaluation.cases
    if all(case.crashed for case in cases):
        return [f"the agent crashed or timed out on every case, such as: {cases[0].example.run.error}"]
    return [] if fail_under is None else list(_too_low(evaluation, fail_under))


def _too_low(evaluation: Evaluation, fail_under: float) -> Iterator[str]:
    judged = {"run": [[case] for case in evaluation.cases], "conversation": evaluation.conversations}
    rated, unrated = False, evaluation.unrated
    for name, scope in {result.evaluator: result.scope for result in evaluation.results}.items():
        if name in unrated:
            continue
        counts = Counter(_outcome(turns, name) for turns in judged[scope])
        failed, unit = counts["fail"] + counts["crashed"], UNITS[scope]
        decided = counts["pass"] + failed
        if counts["error"] > decided:
            yield f"{name} had an error on {counts['error']} {unit}, and a verdict on only {decided}"
        elif decided and (rate := counts["pass"] / decided) < fail_under - EPSILON:
            why = f"; {count} that crashed counted as failed" if (count := counts["crashed"]) else ""
            passed = f"{counts['pass']} of {decided} {unit} ({rate:.1%})"
            yield f"{name} passed {passed}, under {100 * fail_under:g}%{why}"
        rated = rated or bool(decided or counts["error"])
    if not rated:
        yield "no evaluator passed or failed any case, so there is no pass rate"


def _outcome(turns: Sequence[CaseResult], evaluator: str) -> str | None:
    """Judges skip a run that crashed, which would otherwise raise their rates."""
    outcome = next((result.outcome for result in turns[-1].results if result.evaluator == evaluator), None)
    return "crashed" if outcome and all(turn.crashed for turn in turns) else outcome
