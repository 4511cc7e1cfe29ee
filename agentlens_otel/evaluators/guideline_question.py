"""What a model is asked in order to write guidelines from the runs that a judge got wrong."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from agentlens_otel.evaluators.judges import prompting
from agentlens_otel.evaluators.judges.prompt_parts import PromptPart
from agentlens_otel.evaluators.judges.record import Record
from agentlens_otel.evaluators.llm.asking import Question
from agentlens_otel.evaluators.llm.list_replies import ListForm
from agentlens_otel.evaluators.rubric import Rubric
from agentlens_otel.evaluators.targets import as_conversation
from agentlens_otel.model import Case, Message, Run
from agentlens_otel.text import one_line, storable

MOST_GUIDELINES = 5
LONGEST_GUIDELINE = 400
# A model with a huge window is not sent, and paid for, more than this.
_MOST_BYTES = 80_000
_CASE = """<case>
<agent_instructions>
$system_{0}
</agent_instructions>
<earlier_turns>
$history_{0}
</earlier_turns>
<record>
$conversation_{0}
</record>
<reference_answer>
$reference_{0}
</reference_answer>
<judge_said>
$judge_{0}
</judge_said>
<people_said>
$people_{0}
</people_said>
</case>"""


class LabelledCase(NamedTuple):
    run: Run
    case: Case | None
    # Each one's verdict, with its reasons.
    judge_said: str
    people_said: str


def guideline_question(rubric: Rubric, present: Sequence[str], cases: Sequence[LabelledCase]) -> Question:
    """Its answer is a list of texts."""
    form = ListForm("guidelines", "a list of texts", {"type": "string"}, _read_guidelines)
    about = prompting.turns_of([each.run for each in cases])
    return Question(partial(_render, rubric, present, cases), form, about)


def _render(
    rubric: Rubric, present: Sequence[str], cases: Sequence[LabelledCase], room: int
) -> Sequence[Message]:
    layout = prompting.prompt_text("write_guidelines")
    builder = prompting.builder_for(layout, _CASE)
    parts: dict[str, PromptPart] = {"present": builder.text("\n".join(f"- {each}" for each in present))}
    for number, each in enumerate(cases):
        own = Record(builder).conversation(as_conversation(each.run)) | {
            "reference": builder.text(each.case and each.case.expected, essential=False),
            "judge": builder.text(each.judge_said, essential=False),
            "people": builder.text(each.people_said),
        }
        parts |= {f"{name}_{number}": part for name, part in own.items()}
    template = layout.replace("$cases", "\n\n".join(map(_CASE.format, range(len(cases)))))
    words = {
        "most": str(MOST_GUIDELINES),
        "criteria": "\n".join([*rubric.criteria, rubric.threshold, *rubric.grades]),
    }
    template = prompting.without_empty_tags(template, parts)
    return prompting.render("", template, words, parts, min(room, _MOST_BYTES))


def _read_guidelines(items: list[Any]) -> list[str]:
    if not all(isinstance(each, str) for each in items):
        raise ValueError
    # They come from a model that read users' text, and go into a prompt: so one line each, and no tags.
    lines = (one_line(storable(each), LONGEST_GUIDELINE).replace("</", "&lt;/") for each in items)
    return list(dict.fromkeys(filter(None, lines)))[:MOST_GUIDELINES]
