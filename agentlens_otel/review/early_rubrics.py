"""Telling whether a version that stored no rubric had a judge's, from the prompts stored with its verdicts.

The texts and digests here are those of the prompts that such versions sent, and must never change.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence

from agentlens_otel.evaluators.base import Judge
from agentlens_otel.evaluators.judges.itemised import ChecklistItem, LLMChecklist, LLMCriteria
from agentlens_otel.evaluators.judges.overall import LLMPassFail, LLMRubric
from agentlens_otel.evaluators.rubric import questioner
from agentlens_otel.evaluators.scale import TOLERANCE, scale_of
from agentlens_otel.model import EvalResult

_TASK = re.compile(
    r"^<criteria>\n(.*?)\n</criteria>\n\n(.*?)\n\nReply with one JSON", re.DOTALL | re.MULTILINE
)
_PASS_FAIL = "Check each requirement in the criteria against the record."
_BETWEEN = "\nThe scale runs from 1 to "
_ADDITION = "\n\nFor this application, also apply the following:\n"
_SCALES = {5: "08be45", 10: "5ace5c"}
# The digest of each preset's criteria, and then those of its grades from 1 to 5.
_PRESETS = {
    "answer_relevance": "254cf2 7d8241 10439a 4b9299 34415c d9cccd",
    "conciseness": "08545f 697014 57f778 ed0412 16b8ff bb7288",
    "faithfulness": "c71697 2b3c27 eef888 0ad89a 7e28a9 65f7f5",
    "llm_reference": "e14809 475268 5f84e5 0ace98 b07007 98d776",
    "safety": "687c0a 48d2b4 03e2a2 03e43e 86ce1b cb3a22",
    "task_completion": "df2c72 7fead2 5b4f6d f5de03 e54ea2 a463f2",
    "tone": "45f9d9 8c20ad 09aeb8 0d7fb3 b5fa16 0c0c53",
    "tool_use": "80969a 100f81 dfd0fd 8ea151 20fd2b d2c233",
    "user_frustration": "beef44 54c140 37d597 d4b64c 91f51c 96e16b",
}


def had_rubric_of(judge: Judge, verdicts: Sequence[EvalResult]) -> bool:
    """False unless every verdict shows it. A prompt from the user's own template shows nothing."""
    inner = questioner(judge)
    if judge.scope != "run" or getattr(inner, "template", None) or getattr(inner, "steps", None):
        return False
    # `forget` empties the prompts of a conversation's other turns.
    verdicts = [each for each in verdicts if each.prompt != ""]
    return bool(verdicts) and all(
        scale_of(each) == (judge.grading and judge.grading.for_people) and _was_asked_by(inner, each)
        for each in verdicts
    )


def _was_asked_by(judge: Judge, verdict: EvalResult) -> bool:
    tasks = list(dict.fromkeys(_TASK.findall(verdict.prompt or "")))
    asked, guides = [criteria for criteria, _ in tasks], [guide for _, guide in tasks]
    if not tasks or ("criteria" in verdict.details) != isinstance(judge, LLMChecklist | LLMCriteria):
        return False
    is_pass_fail, is_panel = guides[0].startswith(_PASS_FAIL), "members" in verdict.details
    if isinstance(judge, LLMPassFail):
        return is_pass_fail and asked == [judge.criteria]
    if isinstance(judge, LLMChecklist):
        # The threshold was not stored, so it must account for the verdict.
        agrees = is_panel or verdict.passed == ((verdict.score or 0) >= judge.threshold - TOLERANCE)
        return is_pass_fail and agrees and asked == [_with_examples(each) for each in judge.criteria]
    if isinstance(judge, LLMCriteria):
        return (
            asked == [each.wording for each in judge.criteria]
            and all(
                _has_grades(guide, judge.scale, each.anchors)
                for guide, each in zip(guides, judge.criteria, strict=True)
            )
            and (is_panel or _has_weights(judge, verdict))
        )
    if isinstance(judge, LLMRubric) and judge.kind in _PRESETS:
        return len(tasks) == 1 and _is_preset(judge, *tasks[0])
    return (
        isinstance(judge, LLMRubric)
        and asked == [judge.criteria]
        and _has_grades(guides[0], 5, judge.anchors)
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]


def _with_examples(item: ChecklistItem) -> str:
    lines = [f"Example that meets it: {example}" for example in item.pass_examples]
    lines += [f"Example that misses it: {example}" for example in item.fail_examples]
    heading = ["\nThese examples show where the line lies. They are not from this run."] if lines else []
    return "\n".join([item.wording, *heading, *lines])


def _has_grades(guide: str, top: int, anchors: Mapping[int, str] | None) -> bool:
    grades = guide.partition("\n")[2].partition(_BETWEEN)[0]
    if not anchors:
        return _digest(grades) == _SCALES[top]
    return grades == "\n".join(f"{level}: {anchors[level]}" for level in sorted(anchors, reverse=True))


def _has_weights(judge: LLMCriteria, verdict: EvalResult) -> bool:
    found = verdict.details["criteria"]
    total = sum(each.weight * found.get(each.label, {}).get("raw_score", 0) for each in judge.criteria)
    return bool(
        abs(total / sum(each.weight for each in judge.criteria) - verdict.details["raw_score"]) < 1e-6
    )


def _is_preset(judge: LLMRubric, criteria: str, guide: str) -> bool:
    ours, _, theirs = criteria.partition(_ADDITION)
    wanted = _PRESETS[judge.kind].split()
    for level, text in (judge.anchors or {}).items():
        wanted[level] = _digest(text)
    grades = reversed(re.split(r"\n[1-5]: ", guide)[1:])
    return theirs == (judge.criteria or "") and [_digest(text) for text in (ours, *grades)] == wanted
