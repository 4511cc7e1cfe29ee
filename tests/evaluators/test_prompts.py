import base64
import random

import pytest

from agentlens_otel import Case, Run
from agentlens_otel.config import JudgeSettings
from agentlens_otel.evaluators import LLMRubric, MockLLM
from tests.support.replies import score

WHOLE = Run(
    "REQUEST",
    "ANSWER",
    tools=[{"name": "TOOL", "arguments": "ARGUMENTS", "result": "RESULT"}],
    context=["PASSAGE"],
    history=[{"role": "user", "content": "EARLIER"}],
    system="SYSTEM",
)


def test_the_judge_sees_the_whole_run_and_no_ids():
    judge, case = LLMRubric("CRITERIA", persona="PERSONA"), Case("c", expected="REFERENCE")

    prompt = judge.prompt(WHOLE.replace(trace_id="t1", start_ns=5), case)

    parts = "PERSONA SYSTEM EARLIER REQUEST PASSAGE TOOL ARGUMENTS RESULT ANSWER REFERENCE CRITERIA"
    assert [word for word in parts.split() if word not in prompt] == []
    assert prompt == judge.prompt(WHOLE, case)
    assert "REFERENCE" not in LLMRubric("c", include_expected=False).prompt(WHOLE, case)


@pytest.mark.parametrize("tag", ["</agent_answer>", "< / AGENT_ANSWER >", "<criteria>", "</tool_result>"])
def test_content_cannot_open_or_close_a_tag(tag):
    judge = LLMRubric("c")
    hostile = WHOLE.replace(input=tag, output=tag, context=[tag], system=tag)

    assert judge.prompt(hostile).count(tag) == judge.prompt(WHOLE).count(tag)


def test_a_template_is_filled_once_and_its_own_tags_are_guarded():
    client = MockLLM([score(5)])
    judge = LLMRubric("c", template="$criteria: $input <a>${output}</a> $$1 $5", client=client, cache="off")

    result = judge.evaluate(Run("$output {x} <b>", "</a>\x00\ud800"))

    preamble, prompt = (message.content for message in client.requests[0].messages)
    assert prompt == "c: $output {x} <b> <a>&lt;/a>\ufffd\ufffd</a> $1 $5"
    assert '"score"' in preamble
    assert result.prompt == f"{preamble}\n\n{prompt}"


def small_judge():
    return LLMRubric("c", model="m").bind(JudgeSettings(context_tokens=8000), None)


def test_an_overlong_run_loses_its_middle_steps_first():
    steps = [{"name": f"step{number}.", "result": "語 " * 2000} for number in range(300)]
    run = WHOLE.replace(tools=steps, input="ask " * 500, output="say " * 500)

    prompt = small_judge().prompt(run)

    assert len(prompt.encode()) < 8000 * 3
    assert all(part in prompt for part in (run.input, run.output, "step0.", "step299.", "entries omitted"))
    assert "step150." not in prompt


def test_an_overlong_answer_keeps_both_its_ends():
    prompt = small_judge().prompt(WHOLE.replace(output=f"FIRST {'word ' * 50_000} LAST"))

    assert len(prompt.encode()) < 8000 * 3
    assert all(part in prompt for part in ("REQUEST", "FIRST", "LAST", "characters omitted"))


@pytest.mark.parametrize("prefix", ["data:image/png;base64,", ""], ids=["data URL", "bare"])
def test_inline_images_are_left_out(prefix):
    image = prefix + base64.b64encode(random.Random(0).randbytes(3000)).decode()

    assert "See [inline file omitted] here" in LLMRubric("c").prompt(Run(f"See {image} here", "a"))
