"""Redaction, `forget` and retention."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentlens_otel.cli import main
from agentlens_otel.config import RedactSettings, RetentionSettings
from agentlens_otel.model import Run
from agentlens_otel.redaction import Redactor
from agentlens_otel.store.retention import Retention
from tests.support.serve import Serve
from tests.support.traces import TraceBuilder

PRESETS = ["email", "phone", "card", "api_key"]
REDACTOR = Redactor(RedactSettings(presets=PRESETS, patterns=[r"CUST-\d+"]))


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Write to a.o'b+x@mail.example.org.", "Write to [email 1]."),
        ("a@example.org, b@example.org, a@example.org", "[email 1], [email 2], [email 1]"),
        ('"hello\\nana@example.org"', '"hello\\n[email 1]"'),
        ("+44 20 7946 0958 or (415) 555-0132", "[phone 1] or [phone 2]"),
        ("Call 415.555.0132, or 020 7946 0958.", "Call [phone 1], or [phone 2]."),
        ("4111 1111 1111 1111 and 378282246310005", "[card 1] and [card 2]"),
        ("card 4111-1111-1111-1111 12/28", "card [card 1] 12/28"),
        ("key sk-proj-" + "a1B2" * 8, "key [api_key 1]"),
        ("Bearer " + "abc123" * 5, "[api_key 1]"),
        ("customer CUST-77", "customer [redacted 1]"),
    ],
)
def test_what_is_masked(text, masked):
    assert REDACTOR.run(Run(text)).input == masked


@pytest.mark.parametrize(
    "text",
    [
        "order 8841 costs $1,234.50",
        "on 2026-12-25 at 10:30",
        "parcel 4111111111111112",
        "3-5 days",
        "v1.2.3 @ home",
    ],
)
def test_what_is_left(text):
    assert REDACTOR.run(Run(text)).input == text


def test_every_part_of_a_run_is_masked():
    mail = "ana@example.org"
    run = Run(
        mail, mail, [{"name": "send", "arguments": {mail: [mail, 4111111111111111]}, "result": mail}], [mail],
        [{"role": "user", "content": mail}], mail, user_id=mail, session_id=mail, error=mail,
        span_errors=[mail],
    )  # fmt: skip

    stored = json.dumps(REDACTOR.run(run).to_json())

    assert (mail in stored, "4111" in stored) == (False, False)


def test_neither_the_judge_nor_the_stored_run_gets_what_is_redacted(judge_server):
    settings = {"judge": judge_server.settings, "redact": {"presets": PRESETS}}
    with Serve(settings) as serve:
        serve.send(
            TraceBuilder().run("I am ana@example.org", "Hello ana@example.org", error="no ana@example.org")
        )
        serve.settle()
        kept = [
            serve.receiver.store.db.query(f"SELECT * FROM {table}")
            for table in ("runs", "results", "verdicts")
        ]

    assert "[email 1]" in judge_server.prompts[0]
    assert "example.org" not in str([kept, judge_server.prompts])


@pytest.mark.parametrize("by", ["--user", "--conversation", "--trace"])
def test_forget_leaves_nothing_in_any_file(judge_server, by):
    judge_server.script = lambda prompt: json.dumps({"reasoning": prompt[-900:], "verdict": "fail"})
    theirs, other = TraceBuilder(), TraceBuilder()
    ids = {"user.id": "ana@example.org", "session.id": "chat-1"}
    settings = {
        "judge": judge_server.settings,
        "evaluators": [{"llm_pass_fail": "Helps"}],
        "redact": {"presets": ["email"]},
    }
    with Serve(settings) as serve:
        serve.send(theirs.run("My secret question", "A secret answer", attributes=ids))
        serve.send(other.run(attributes={"user.id": "not-ana@example.org", "session.id": "chat-12"}))
        serve.settle()
        value = {"--user": ids["user.id"], "--conversation": "chat-1", "--trace": theirs.id.upper()}[by]

        result = CliRunner().invoke(main, ["forget", by, value, "--json"])

        assert json.loads(result.stdout) == {"runs": 1, "cached_verdicts": 1, "spooled_traces": 1}
        assert [each.trace_id for each in serve.results()] == [other.id]
        db = serve.receiver.store.db
        assert [name for name in db.tables() if "secret" in str(db.query(f"SELECT * FROM {name}"))] == []
        assert [file for file in Path().glob(".agentlens/*") if b"secret" in file.read_bytes().lower()] == []


@pytest.mark.parametrize(
    "arguments", [[], ["--user", "a", "--trace", "b"], ["--trace", "xyz"], ["--user", "a"]]
)
@pytest.mark.sqlite_only
def test_forget_needs_one_id_and_a_store(arguments):
    assert CliRunner().invoke(main, ["forget", *arguments]).exit_code == 2


@pytest.mark.parametrize("limit", ["age", "size"])
def test_retention_drops_the_oldest_runs_but_none_that_is_labelled(limit):
    builders = [TraceBuilder() for _ in range(30)]
    with Serve({"evaluators": ["no_error"], "retention": {"days": 1000}}) as serve:
        for builder in builders:
            serve.send(builder.run(answer="x" * 10_000))
            serve.advance(86400)
        db, first = serve.receiver.store.db, serve.results()[0]
        db.execute(
            "INSERT INTO labels (trace_id, span_id, evaluator, version, labeller, outcome, picked_by,"
            " labelled_at) VALUES (?, ?, 'no_error', 'v', '', 'pass', 'hand', 0)",
            [first.trace_id, first.span_id],
        )
        # Room for ten runs. The labelled one pushes none of them out.
        settings = RetentionSettings(days=9.5) if limit == "age" else RetentionSettings(max_mb=0.125)

        while Retention(db).apply(settings, serve.clock()).more:
            pass

        assert [each.trace_id for each in serve.results()] == [
            each.id for each in builders[:1] + builders[20:]
        ]
        assert Retention(db).content_bytes() < 0.135 * 2**20
