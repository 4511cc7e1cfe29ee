"""The inputs in ../shared/reported, which are modelled on faults reported against other tools."""

import json

import pytest
from click.testing import CliRunner

from agentlens_otel.cli import main
from tests.support.needs import shared

KINDS = (
    *("anthropic-server-tools", "attached-source", "attribute-count-limit", "audio-transcript"),
    *("bedrock-guard-content", "cited-text-blocks", "inline-think", "langfuse-level-error"),
    *("mastra-side-call", "mcp-client-server", "pause-as-error", "provider-run-tool"),
    *("responses-hosted-tools", "split-usage", "streamed-root-sse", "timestamp-as-card"),
    "langfuse-download",
)


def inspected(file, *options):
    return json.loads(CliRunner().invoke(main, ["inspect", "--json", str(file), *options]).stdout)


def stated(expected):
    return {key: value for key, value in expected.items() if value is not None}


@pytest.mark.parametrize("kind", KINDS)
def test_the_run_is_the_expected_one(kind):
    folder = shared(f"reported/{kind}")
    expected, config = json.loads((folder / "expected.json").read_text()), folder / "agentlens.yaml"
    (wanted,) = map(stated, expected["traces"])

    (run,) = inspected(
        next(folder.glob("traces.json*")), *(["--config", str(config)] if config.exists() else [])
    )

    for call, wanted_call in zip(run["tools"], wanted.pop("tools", []), strict=True):
        assert stated(wanted_call).items() <= call.items()
        assert expected.get("tool_result_holds", {}).get(call["name"], "") in str(call["result"])
    assert {key: run[key] for key in wanted} == wanted


def test_genkit_agents_and_versioned_tools():
    (run,) = inspected(shared("reported/genkit-agent/agent.json"))
    shown = CliRunner().invoke(main, ["inspect", str(shared("reported/genkit-agent/tool-v2.json"))]).stdout

    assert (run["agent"], run["input"], run["output"]) == ("shop", "Refund A1", "Refunded $42.")
    assert "refund2 (tool," in shown


def test_each_turn_of_a_livekit_call_is_a_run():
    runs = inspected(shared("reported/livekit-session/traces.pb"))

    assert [(run["input"], run["output"], run["steps"], len(run["tools"])) for run in runs] == [
        ("Refund A1", "Refunded $42.", 2, 1),
        ("When do you open?", "Reply to: When do you open?", 1, 0),
        ("Thanks, bye", "Reply to: Thanks, bye", 1, 0),
    ]
