"""Scoring a baseline and a candidate with the same evaluators, and comparing them."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agentlens_otel.calibration.status import is_calibrated
from agentlens_otel.datasets import read_text
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators import PairwiseJudge
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.evaluators.llm.endpoint import NO_MODEL
from agentlens_otel.model import EvalResult
from agentlens_otel.offline.batch import Batch
from agentlens_otel.offline.evaluation import Evaluation, request_key, spending
from agentlens_otel.offline.gate import (
    Comparison,
    GateRules,
    Preference,
    evaluator_change,
    preference,
    undecided_notes,
)
from agentlens_otel.offline.pairs import Pair, Pairing, pair_conversations, pair_up
from agentlens_otel.offline.plan import AgentOptions, PlannedCase, Source
from agentlens_otel.offline.traced import in_memory

# Already scored, or still to be.
_Side = Evaluation | list[PlannedCase]


async def compare_sources(
    batch: Batch,
    baseline: Source | Evaluation,
    candidate: Source | Evaluation,
    rules: GateRules,
    pairwise: str | PairwiseJudge | None = None,
) -> Comparison:
    before, after = _side(batch, baseline), _side(batch, candidate)
    if isinstance(before, list) and isinstance(after, list):
        before, after = _on_equal_terms(before, after)
    else:
        _refuse_other_versions(before, after)
    pairwise_judge = None if pairwise is None else _pairwise_judge(batch, pairwise, before, after)
    scored = [side if isinstance(side, Evaluation) else await batch.run(side) for side in (before, after)]

    pairing = pair_up(scored[0].cases, scored[1].cases)
    unrated = scored[0].unrated | scored[1].unrated
    names = {r.evaluator: r.scope for side in scored for r in side.results if r.evaluator not in unrated}
    pairings = {"run": pairing}
    if "conversation" in names.values():
        pairings["conversation"] = pair_conversations(scored[0].conversations, scored[1].conversations)
    changes = {
        name: change
        for name, scope in names.items()
        if (change := evaluator_change(pairings[scope], name, rules, scope))
    }
    preferred, verdicts = (
        await _prefer(batch, pairwise_judge, pairing, rules) if pairwise_judge else (None, [])
    )
    notes = [note for side in scored for note in side.notes] + _pairing_notes(pairing)
    if idle := [name for name in names if name not in changes]:
        notes.append(f"Not compared, for want of verdicts: {', '.join(idle)}.")
    if unrated:
        notes.append(f"Not gated on, because categories have no pass rate: {', '.join(sorted(unrated))}.")
    notes += [f"pairwise had errors, such as: {v.reason}" for v in verdicts if v.outcome == "error"][:1]
    notes += undecided_notes(changes)
    notes += _uncalibrated(batch, scored[1], after, set(changes))
    fresh = [
        r
        for side, done in zip((before, after), scored, strict=True)
        if side is not done
        for r in done.results
    ]
    return Comparison(
        changes,
        preferred,
        len(pairing.pairs),
        pairing.missing,
        pairing.added,
        list(dict.fromkeys(notes)),
        spending([*fresh, *verdicts]),
    )


def _side(batch: Batch, source: Source | Evaluation) -> _Side:
    if isinstance(source, Evaluation):
        return source
    if isinstance(source, str | os.PathLike) and (saved := _saved_evaluation(Path(source))):
        return saved
    return batch.planner.plan(source, AgentOptions())


def _saved_evaluation(path: Path) -> Evaluation | None:
    """The output of `eval --json`, if that is what the file holds."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return None
    with path.open("rb") as file:
        if not re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"results"\s*:\s*\[', file.read(100)):
            return None
    text = read_text(path)
    try:
        return Evaluation.from_json(json.loads(text))
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not the whole output of `eval --json`; save it again") from None


def _on_equal_terms(
    before: list[PlannedCase], after: list[PlannedCase]
) -> tuple[list[PlannedCase], list[PlannedCase]]:
    """Both sides get the candidate's evaluators, and a side with no expected answer gets the other's."""
    by_id = all(trial.example.case.id for trial in (*before, *after))

    def key(trial: PlannedCase) -> str | None:
        return trial.example.case.id if by_id else request_key(trial.example.run)

    evaluators = {key(trial): trial.evaluators for trial in after}
    of_conversations = [
        *{e.name: e for t in after for e in t.evaluators if e.scope == "conversation"}.values()
    ]
    expected = {
        key(t): t.example.case.expected for t in (*before, *after) if t.example.case.expected is not None
    }

    def completed(trial: PlannedCase) -> PlannedCase:
        case = trial.example.case
        if case.expected is None and (own := key(trial)) and own in expected:
            case = replace(in_memory(case), expected=expected[own])
        # A case that the candidate lacks has nothing to be compared with, so no judge is paid for it.
        # Its conversation may still be paired.
        fallback = of_conversations if trial.example.run.session_id else ()
        return PlannedCase(
            replace(trial.example, case=case), evaluators.get(key(trial), fallback), trial.agent
        )

    return [completed(trial) for trial in before], [completed(trial) for trial in after]


def _versions(side: _Side) -> dict[tuple[str, str], str]:
    """By case id and evaluator."""
    if isinstance(side, Evaluation):
        return {(result.case_id or "", result.evaluator): result.version for result in side.results}
    return {(t.example.case.id, each.name): each.version for t in side for each in t.evaluators}


def _refuse_other_versions(before: _Side, after: _Side) -> None:
    old, new = _versions(before), _versions(after)
    old_names, new_names = ({name for _, name in side} for side in (old, new))
    if not all(case for case, _ in (*old, *new)):
        old, new = ({("", name): version for (_, name), version in side.items()} for side in (old, new))
    changed = {key[1] for key in old.keys() & new.keys() if old[key] != new[key]}
    if isinstance(after, list):
        changed |= old_names - new_names
    if changed:
        raise InputError(
            f"the two sides are not scored by the same version of {', '.join(sorted(changed))}; "
            "evaluate the saved side again, or compare the runs themselves (`eval --save`)"
        )


def _pairwise_judge(batch: Batch, pairwise: str | PairwiseJudge, *sides: _Side) -> PairwiseJudge:
    for side in sides:
        if isinstance(side, Evaluation) and any(
            not (case.lacks or case.example.run.output) for case in side.cases
        ):
            raise InputError(
                "--pairwise needs the answers, which `eval --json` leaves out; use `eval --save`"
            )
    judge = PairwiseJudge(pairwise) if isinstance(pairwise, str) else pairwise
    judge = judge.bind(batch.config.judge, batch.cache)
    judge.refuse_misfits()
    if judge.model_name is None:
        raise InputError(f"pairwise: {NO_MODEL}")
    return judge


async def _prefer(
    batch: Batch, pairwise_judge: PairwiseJudge, pairing: Pairing, rules: GateRules
) -> tuple[Preference, list[EvalResult]]:
    consistent, verdicts = [], []

    async def winner(pair: Pair) -> str:
        # One run from each side, so that a repeated case counts once.
        before, after = pair.baseline[0], pair.candidate[0]
        if before.lacks or after.lacks:
            if {before.lacks, after.lacks} != {None, "no_answer"}:
                return "error"
            return "b" if before.lacks else "a"
        (a, _), (b, case) = batch.scorer.redacted(before.example), batch.scorer.redacted(after.example)
        result = await pairwise_judge.acompare(a, b, case)
        verdicts.append(result.to_eval_result())
        if result.error:
            return "error"
        consistent.append(result.consistent)
        return result.winner

    winners = await batch.each(winner, pairing.pairs)
    return preference(winners, consistent, len(pairing.missing), rules), verdicts


def _pairing_notes(pairing: Pairing) -> list[str]:
    changed = [
        pair.label
        for pair in pairing.pairs
        if pair.baseline[0].request_key != pair.candidate[0].request_key
        or _expectations_differ(
            pair.baseline[0].example.case.expected, pair.candidate[0].example.case.expected
        )
    ]
    kinds: dict[str, Sequence[str]] = {
        "Missing from the candidate": pairing.missing,
        "Only in the candidate, so not compared": pairing.added,
        "Same id, but another input or expected answer": changed,
    }
    return [
        f"{kind} ({len(labels)}): {', '.join(labels[:5])}{', …' if len(labels) > 5 else '.'}"
        for kind, labels in kinds.items()
        if labels
    ]


def _expectations_differ(before: object, after: object) -> bool:
    return before is not None and after is not None and before != after


def _uncalibrated(batch: Batch, candidate: Evaluation, planned: _Side, gated: set[str]) -> list[str]:
    if isinstance(planned, list):
        judges = {
            (each.name, each.version) for t in planned for each in t.evaluators if isinstance(each, Judge)
        }
    else:
        judges = {(result.evaluator, result.version) for result in candidate.results if result.model}
    names = {name for name, version in judges if name in gated and not is_calibrated(batch.db, name, version)}
    return [
        f"{name} is gated on, but this version is not calibrated; see `agentlens-otel calibrate`."
        for name in sorted(names)
    ]
