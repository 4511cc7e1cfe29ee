"""The guides and the README, followed from their Markdown."""

import json
import re
import socket
import time
from contextlib import closing
from pathlib import Path
from random import Random

import pytest
import yaml
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from tests.support.backend import Backend
from tests.support.guides import Follower, blocks, shows
from tests.support.judged_store import read_rows, write_rows
from tests.support.langfuse import KEYS, Langfuse
from tests.support.needs import PROJECT
from tests.support.pages import Ui, link
from tests.support.traces import TraceBuilder

pytestmark = pytest.mark.sqlite_only
README = PROJECT / "README.md"
GUIDES = sorted((PROJECT / "docs/guides").glob("*.md"))
GUIDELINE = "Check the answer against the tool results. A wrong amount or a false claim is a fail."
# The wrong answers of the demo's shop, and of examples/to_receiver.py.
OBVIOUS = r"best sellers|\$43\.50"
SUBTLE = r"is cancelled|\$\d,\d{3}|\$98\.00"


def kind_judge(prompt):
    """It misses the subtle mistakes until it has the guideline."""
    if "<people_said>" in prompt:
        return json.dumps({"reasoning": "Scripted.", "guidelines": [GUIDELINE]})
    answer = prompt.partition("<agent_answer>")[2].partition("</agent_answer>")[0]
    fails = re.search(OBVIOUS, answer) or (GUIDELINE in prompt and re.search(SUBTLE, answer))
    return json.dumps({"reasoning": "Scripted.", "verdict": "fail" if fails else "pass"})


class BackendWithAnnotations(Backend):
    """Takes what Phoenix takes. tests/emit/test_phoenix.py holds the same settings to a real one."""

    def __init__(self):
        super().__init__()
        self.annotations = []

    def take(self, signal, body, headers):
        if not signal.startswith("span_annotations"):
            return super().take(signal, body, headers)
        self.annotations += json.loads(body)["data"]
        return 200


@pytest.fixture
def reader(monkeypatch, judge_server):
    judge_server.script = kind_judge
    monkeypatch.setenv("OPENAI_BASE_URL", judge_server.api_base)
    with closing(Follower(monkeypatch)) as follower:
        yield follower


def test_first_verdicts(reader, judge_server):
    reader.open("first-verdicts.md")
    reader.follow(until="# agentlens.yaml")
    assert judge_server.requests == []
    reader.follow()

    assert "Bearer your-key" in judge_server.headers[0].values()


def test_beside_phoenix_or_langfuse(reader):
    with BackendWithAnnotations() as phoenix, Langfuse() as langfuse:
        reader.instead |= {"http://127.0.0.1:6006": phoenix.url, "http://127.0.0.1:3000": langfuse.url}
        reader.instead |= dict(zip(["your-public-key", "your-secret-key"], KEYS.values(), strict=True))
        reader.open("phoenix-or-langfuse.md")
        reader.follow(until="backend: langfuse")
        [top] = phoenix.spans("invoke_agent support")
        [failed] = [each for each in phoenix.annotations if each["result"]["label"] == "fail"]
        assert (failed["name"], failed["span_id"]) == ("grounded_numbers", top.span_id)

        reader.follow()
        agent = TraceBuilder()
        reader.serve.send(agent.run())
        reader.serve.settle()
        assert ("no_error", agent.id, 1) in [(s["name"], s["traceId"], s["value"]) for s in langfuse.scores]
        reader.close()


def test_why_the_rate_fell_then_judge_agreement_and_the_output_in_the_readme(reader, monkeypatch):
    """One test, as all three start from the demo's runs."""
    # Runs are drawn for labelling, and held out, by their ids.
    monkeypatch.setattr("agentlens_otel.demo.shop.token_hex", lambda _: "0000")
    monkeypatch.setattr("opentelemetry.sdk.trace.id_generator.random", Random(1))
    reader.open("why-the-rate-fell.md")
    reader.follow()
    with Ui({"store": "shop.db"}) as ui:
        ui.clock.now = time.time()
        assert link(ui.get("/"), "See the failed runs of release 1.4.0")

    reader.open("judge-agreement.md")
    reader.follow(until="review import")
    bad, good = {"human": "fail", "note": "The tools say otherwise."}, {"human": "pass"}
    write_rows(
        [row | (bad if re.search(f"{OBVIOUS}|{SUBTLE}", row["output"]) else good) for row in read_rows()]
    )
    reader.follow()

    configured = yaml.safe_load(Path("agentlens.yaml").read_text())["evaluators"]
    assert configured == yaml.safe_load(Path("tuned.yaml").read_text())
    shown = [text for language, text, _ in blocks(README) if language == "text"]
    assert [bool(shows(reader.transcript, text)) for text in shown] == [True] * 3


def test_alerts_without_a_key(reader, judge_server):
    with socket.create_server(("127.0.0.1", 0)) as free:
        reader.instead["9000"] = str(free.getsockname()[1])
    reader.open("alerts-without-a-key.md")
    reader.follow()

    assert judge_server.requests == []
    assert "Reset the alarm for shop" in reader.transcript


def test_gate_a_pull_request(reader, own_tracer_provider):
    reader.open("gate-a-pull-request.md")
    reader.follow()

    workflow = yaml.safe_load((PROJECT / "examples/github-actions/gate.yml").read_text())["env"]
    assert workflow["AGENT"] == "my_agent:answer"
    assert all(
        Path(workflow[name].partition("/candidate/")[2]).is_file() for name in ("CASES", "AGENTLENS_CONFIG")
    )


def test_the_code_in_the_readme(own_tracer_provider, judge_server, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", judge_server.api_base)
    [start] = [text for _, text, _ in blocks(README) if text.startswith("export ")]
    for name, value in re.findall(r"(\w+)=(\S+)", start):
        monkeypatch.setenv(name, value)
    [code] = [text for language, text, _ in blocks(README) if language == "python"]

    def my_agent(request, tracer=None):
        said = {"openinference.span.kind": "AGENT", "input.value": request, "output.value": "Refunded $5."}
        (tracer or trace.get_tracer("shop")).start_span("agent", attributes=said).end()

    provider = TracerProvider()
    exec(code, {"provider": provider, "my_agent": my_agent})
    assert "judge score 5/5" in capsys.readouterr().out
    my_agent("Refund order 7", provider.get_tracer("shop"))
    provider.force_flush()
    provider.shutdown()

    assert ["Refund order 7" in prompt for prompt in judge_server.prompts] == [False, True]


@pytest.mark.parametrize("page", [README, *GUIDES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, _, anchor in (
        each.partition("#") for each in re.findall(r"\]\((.*?)\)", page.read_text("utf-8"))
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_readme_links_to_every_page():
    pages = [page.relative_to(PROJECT).as_posix() for page in (PROJECT / "docs").rglob("*.md")]

    assert [page for page in pages if f"({page}" not in README.read_text("utf-8")] == []
