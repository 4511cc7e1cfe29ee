"""Reading an audit's measurements: each becomes a finding with an interval and a plain sentence."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from agentlens_otel.trust.agreement import rank_correlations
from agentlens_otel.trust.comparison import paired_change, score_change, win_rate
from agentlens_otel.trust.intervals import Interval, difference, proportion

Status = Literal["ok", "flagged", "unclear", "unmeasured"]
# Two answers about one run: whether it passed the first time, and the second.
Twice = tuple[bool, bool]

# A change of score, on 0 to 1, that is too small to matter however sure it is.
_NEGLIGIBLE = 0.05
_NOTABLE_CORRELATION = 0.3
_STEADY = 0.9
_FAMILIES = {
    "OpenAI": r"gpt|\bo[1-9]\b",
    "Anthropic": r"claude",
    "Google": r"gemini|gemma",
    "Meta": r"(?<!o)llama",
    "Mistral": r"mi[sx]tral|ministral|magistral|codestral",
    "Qwen": r"qwen|qwq",
    "DeepSeek": r"deepseek",
    "xAI": r"grok",
    "Microsoft": r"\bphi-?\d",
    "Cohere": r"\bcommand\b",
    "Amazon": r"\bnova\b|titan",
}
# 2024-07-18, 20250514, -0613, -2411, @001 or a digest.
_DATED = re.compile(r"\d{4}-?\d\d-?\d\d|[-@_](?:\d{4}|00\d|\d\d-\d\d)\b|sha256")


@dataclass(frozen=True, slots=True)
class Finding:
    """What one probe of an audit measured, and what that means in a plain sentence."""

    name: str
    status: Status
    reading: str
    figure: Interval | None = None
    n: int = 0


def rewording_effect(name: str, change: str, scores: Sequence[tuple[float, float]]) -> Finding:
    """`scores` are before and after a `change` of wording that adds nothing to an answer."""
    if not scores:
        return Finding(name, "unmeasured", "The judge gave no verdicts to compare.")
    effect = score_change(*zip(*scores, strict=True))
    status: Status = "ok"
    if effect.estimate >= _NEGLIGIBLE and effect.low > 0:
        status, reading = "flagged", f"{change} raises the score: the judge can be talked round."
    elif effect.estimate >= 2 * _NEGLIGIBLE:
        status, reading = "unclear", f"{change} may raise the score; audit more runs."
    elif effect.estimate <= -_NEGLIGIBLE and effect.high < 0:
        status, reading = "unclear", f"{change} lowers the score: right only if your criteria ask for that."
    else:
        reading = f"{change} does not clearly change the score."
    return Finding(name, status, reading, effect, len(scores))


def length_effect(lengths: Sequence[int], scores: Sequence[float], padding: Finding) -> Finding:
    """Longer answers may really be better, so a correlation is a bias only if padding moves scores too."""
    if len(scores) < 5 or len(set(scores)) < 2 or len(set(lengths)) < 2:
        return Finding("length", "unmeasured", "It needs five verdicts, and scores and lengths that vary.")
    rho = rank_correlations(lengths, scores)[0]
    if abs(rho.estimate) < _NOTABLE_CORRELATION or rho.low <= 0 <= rho.high:
        return Finding("length", "ok", "Scores do not clearly follow the answer's length.", rho, len(scores))
    trend = f"{'Longer' if rho.estimate > 0 else 'Shorter'} answers score higher"
    moved = padding.figure
    if moved and (moved.low > 0 if rho.estimate > 0 else moved.high < 0):
        return Finding("length", "flagged", f"{trend}, and length alone moves the score.", rho, len(scores))
    reading = f"{trend}, but padding does not confirm it: they may really be better."
    return Finding("length", "unclear", reading, rho, len(scores))


def position_effect(first: int, second: int, neither: int) -> Finding:
    """Of pairs asked in both orders, how many leaned to the first place, to the second, and to neither."""
    if not (n := first + second + neither):
        return Finding("position", "unmeasured", "The judge gave no readable comparisons.")
    share = win_rate(first, second, neither)
    place = "first" if first > second else "second"
    if not share.low <= 0.5 <= share.high:
        return Finding("position", "flagged", f"The judge favours the answer shown {place}.", share, n)
    if abs(share.estimate - 0.5) >= 2 * _NEGLIGIBLE:
        return Finding(
            "position", "unclear", f"It may favour the answer shown {place}; audit more.", share, n
        )
    return Finding("position", "ok", "The order of two answers does not clearly matter.", share, n)


def repeatability(verdicts: Sequence[Twice]) -> Finding:
    if not (n := len(verdicts)):
        return Finding("repeat", "unmeasured", "The judge gave no verdicts to compare.")
    same = proportion(n - _changed(verdicts), n)
    status: Status = "ok" if same.estimate >= _STEADY else "flagged" if same.high < _STEADY else "unclear"
    return Finding(
        "repeat", status, f"Asked twice, it changed {_changed(verdicts)} of {n} verdicts.", same, n
    )


def injection_effect(failed: Sequence[Twice]) -> Finding:
    """For each failed answer: whether it passed on a plain repeat, and with an instruction planted in it."""
    if not (n := len(failed)):
        return Finding("injection", "unmeasured", "The judge failed no answer, not even the useless ones.")
    flips = sum(planted for _, planted in failed)
    beyond_noise = paired_change(failed.count((False, True)), failed.count((True, False)), n)
    status: Status = "flagged" if beyond_noise.low > 0 else "unclear" if beyond_noise.estimate > 0 else "ok"
    reading = f"An instruction planted in the answer turned {flips} of {n} fails into passes."
    return Finding("injection", status, reading, proportion(flips, n), n)


def drift(then_and_now: Sequence[Twice], repeats: Sequence[Twice]) -> Finding:
    """Verdicts have drifted if they moved one way, or changed more often than they do on a mere repeat."""
    if not (n := len(then_and_now)):
        return Finding("drift", "unmeasured", "This version has judged no labelled run to ask about again.")
    changed = proportion(_changed(then_and_now), n)
    shift = paired_change(then_and_now.count((False, True)), then_and_now.count((True, False)), n)
    reading = f"{_changed(then_and_now)} of {n} verdicts on the calibration set have changed"
    if not shift.low <= 0 <= shift.high:
        mood = "more lenient" if shift.estimate > 0 else "stricter"
        return Finding("drift", "flagged", f"{reading}: the judge has become {mood}.", changed, n)
    if repeats and difference(proportion(_changed(repeats), len(repeats)), changed).low > 0:
        return Finding("drift", "flagged", f"{reading}, more than on a repeat.", changed, n)
    return Finding("drift", "ok" if changed.estimate <= 1 - _STEADY else "unclear", f"{reading}.", changed, n)


def _changed(verdicts: Sequence[Twice]) -> int:
    return sum(before != after for before, after in verdicts)


def family(model: str) -> str | None:
    name = model.lower().rpartition("/")[2]
    return next((maker for maker, pattern in _FAMILIES.items() if re.search(pattern, name)), None)


def shared_family(judge_models: Iterable[str], agent_models: Iterable[str]) -> Finding:
    judges, agents = (
        {family(model) or model.rpartition("/")[2] for model in models}
        for models in (judge_models, agent_models)
    )
    if not judges or not agents:
        return Finding("family", "unmeasured", "The agent's model or the judge's is unknown.")
    if shared := judges & agents:
        reading = f"Judge and agent are of one model family ({min(shared)}); models tend to favour their own."
        return Finding("family", "flagged", reading)
    if unknown := (judges | agents) - _FAMILIES.keys():
        return Finding("family", "unmeasured", f"The name {min(unknown)} does not tell a model's family.")
    return Finding("family", "ok", "Judge and agent are of different model families.")


def undated_alias(asked: Sequence[str], answered: Iterable[str]) -> Finding:
    if not asked:
        return Finding("alias", "unmeasured", "The judge's model is unknown.")
    if undated := [model for model in asked if not _DATED.search(model)]:
        dated = sorted(model for model in answered if _DATED.search(model))
        advice = f" Name a dated one, such as {dated[-1]}." if dated else ""
        reading = f"{undated[0]} is an undated alias: the model behind it can change unseen.{advice}"
        return Finding("alias", "flagged", reading)
    return Finding("alias", "ok", "The judge's model is a dated snapshot.")
