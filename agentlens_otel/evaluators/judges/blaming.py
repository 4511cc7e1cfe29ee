"""Asking why a run failed, and at which step. That follows a verdict, and is no part of a judge's version."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from agentlens_otel.evaluators.judges import prompting
from agentlens_otel.evaluators.judges.prompt_parts import INNER_TAGS, PromptPart
from agentlens_otel.evaluators.judges.record import Record
from agentlens_otel.evaluators.llm.asking import Answer, Question
from agentlens_otel.evaluators.llm.replies import PASS_FAIL, step_number
from agentlens_otel.evaluators.targets import as_conversation
from agentlens_otel.model import EvalResult, Run


def blame_question(run: Run, criteria: str, reason: str | None) -> tuple[Question, Mapping[int, str]]:
    """The question, and the span id for each number that it offers."""
    layout, conversation = prompting.prompt_text("blame"), as_conversation(run)
    builder = prompting.builder_for(layout)
    record = Record(builder, numbered=True)
    parts = record.conversation(conversation) | {"finding": builder.text(reason, essential=False)}
    form = step_number(len(record.offered))
    words = {
        "criteria": criteria,
        "cut": prompting.gap_notices([conversation]),
        "reply": prompting.fill(prompting.prompt_text("reply"), {"key": form.key, "offer": form.offer}),
    }
    render = partial(prompting.render, "", prompting.without_empty_tags(layout, parts), words, parts)
    return Question(render, form, conversation.runs), record.offered


def explanation_question(
    layout: str, parts: Mapping[str, PromptPart], about: Run, criteria: str, failed: EvalResult
) -> Question:
    """`parts` are those of the judge's own `layout`. The verdict is "pass" if the model finds no fault."""
    text = prompting.prompt_text
    builder = prompting.builder_for(text("explain"), text(layout))
    # The judge's own tags were defused in its parts, and those of this prompt are added to them.
    guarded = {
        name: replace(
            part, entries=[[(ours, builder.clean(theirs)) for ours, theirs in each] for each in part.entries]
        )
        for name, part in parts.items()
    }
    guarded["finding"] = builder.text(failed.reason, essential=False)
    words = {
        "rules": text("rules"),
        "criteria": criteria,
        "cut": prompting.gap_notices([about]),
        "reply": prompting.fill(text("reply"), {"key": PASS_FAIL.key, "offer": PASS_FAIL.offer}),
    }
    render = partial(
        prompting.render, "", prompting.around_record("explain", layout, guarded), words, guarded
    )
    return Question(render, PASS_FAIL, prompting.turns_of([about]))


def blamed_step(answer: Answer, offered: Mapping[int, str]) -> str | None:
    """None for "no single step", and for a number that was not offered or was left out to fit."""
    if answer.verdict is None:
        return None
    number = answer.verdict.value
    # The run's own text cannot open these tags.
    shown = re.search(rf'<(?:{"|".join(INNER_TAGS)})(?: turn="\d+")? step="{number}">', answer.prompt)
    return offered.get(number) if shown else None
