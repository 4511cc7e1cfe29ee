"""`forget` erases it all, or says what is left, on both engines."""

import json
import sqlite3
import threading
from contextlib import closing, contextmanager
from fnmatch import fnmatch
from pathlib import Path

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.sdk.trace import TracerProvider

from agentlens_otel import JudgeSpanProcessor, LLMPassFail, MockLLM
from agentlens_otel.emit.records import add_attributes
from agentlens_otel.store.content import CONTENT_TABLES, RUN_TABLES, TABLES_WITHOUT_CONTENT
from agentlens_otel.store.search import SearchIndex
from tests.support.offline import cli, cli_json, configure
from tests.support.scripted_judge import Reply
from tests.support.serve import PROTOBUF, Serve
from tests.support.traces import AGENT, TOOL, TraceBuilder, chat
from tests.support.waiting import eventually

MARKER = "zanzibarquux"
USER = f"user-{MARKER}"


def holding(db, *texts):
    """The tables, and for SQLite the files, in which any of these is found."""
    places = {table: str(db.query(f"SELECT * FROM {table}")) for table in db.tables()}
    places |= {file.name: str(file.read_bytes()) for file in Path().glob("*.db*")}
    return sorted(name for name, content in places.items() if any(text in content for text in texts))


def add_row(db, table, key):
    """For a table that only people fill."""
    with closing(sqlite3.connect("schema")) as schema:
        columns = schema.execute(f"PRAGMA table_info({table})").fetchall()
    row = {name: MARKER if kind == "TEXT" else 1 for _, name, kind, *_ in columns if name != "id"}
    row |= dict(zip(("trace_id", "span_id"), key, strict=True))
    db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({','.join('?' * len(row))})", [*row.values()])


def test_every_table_is_erased_or_declared_free_of_content(store, location, judge_server, backend):
    db = store.db
    undeclared = [
        table
        for table in db.tables()
        if (table in CONTENT_TABLES) == any(fnmatch(table, name) for name in TABLES_WITHOUT_CONTENT)
    ]
    assert undeclared == [], "name each table once in store/content.py"
    cli("cache", "export", "schema")
    backend.status = lambda signal, request: 503
    judge_server.script = lambda prompt: (
        Reply("down", 503) if "Later" in prompt else json.dumps({"reasoning": MARKER, "verdict": "fail"})
    )
    settings = {
        "store": location,
        "judge": judge_server.settings,
        "evaluators": ["no_error", {"llm_pass_fail": "Helps"}, "resolution"],
        "blame": False,
        "export": {"endpoint": backend.url, "forward": True, "hold": 300},
    }
    judged, waiting, open_ = builders = [TraceBuilder() for _ in range(3)]
    with Serve(settings) as serve:
        spans = judged.run(MARKER, MARKER, attributes={"user.id": USER, "session.id": MARKER}, error=MARKER)
        spans.append(judged.span("tool", spans[-1], TOOL | {"gen_ai.tool.name": MARKER}, error=MARKER))
        serve.send(spans)
        serve.advance(11)
        eventually(lambda: len(serve.results()) == 2)
        thumb = json.dumps({"trace_id": judged.id, "thumb": "up", "comment": MARKER})
        assert (
            serve.request("POST", "/v1/feedback", thumb, {"Content-Type": "application/json"}).status == 200
        )
        serve.send(waiting.run(f"Later {MARKER}", attributes={"user.id": USER, "session.id": MARKER}))
        serve.advance(11)
        serve.send(open_.run(f"{MARKER} " * 100_000, attributes={"user.id": USER}))
        SearchIndex(db).catch_up()
        # A receiver that stops lets its held spans go.
        held = db.query("SELECT trace_id, span_id, holder, deadline, is_assembled, body FROM spool_held")
    columns = "trace_id, span_id, holder, deadline, is_assembled, body"
    db.execute_many(f"INSERT INTO spool_held ({columns}) VALUES (?,?,?,?,?,?) ON CONFLICT DO NOTHING", held)
    db.execute("INSERT INTO search_backlog (run_id) SELECT id FROM runs")
    for table in RUN_TABLES:
        if not db.query(f"SELECT 1 FROM {table}"):
            add_row(db, table, (judged.id, spans[2].span_id.hex()))
    unfilled = [table for table in CONTENT_TABLES if not db.query(f"SELECT 1 FROM {table}")]
    assert unfilled == [], "give each table of content a row above"
    assert {"runs", "results", "verdicts", "outbox", "run_words", "feedback", "spool_sections"} <= {
        *holding(db, MARKER)
    }

    cli("forget", "--user", USER, "--db", location)

    assert [table for table in CONTENT_TABLES if db.query(f"SELECT 1 FROM {table}")] == []
    assert holding(db, MARKER, *(each.id for each in builders)) == []
    assert store.ledger.balance(0).reserved == 0


def test_a_user_named_only_in_a_long_list_of_a_large_trace_is_found(store, location):
    settings = {"store": location, "evaluators": ["no_error"], "fields": {"user_id": "people.0.id"}}
    people = {"people.0.id": USER, "people.0.notes": f"{MARKER} " * 100_000}
    configure("no_error", **{name: settings[name] for name in ("store", "fields")})
    with Serve(settings) as serve:
        serve.send(TraceBuilder().run(f"{MARKER} " * 1000, attributes=people))
    assert "spool_sections" in holding(store.db, MARKER)

    cli("forget", "--user", USER)

    assert holding(store.db, MARKER) == []


@contextmanager
def another_reader(location):
    if "://" in location:
        import psycopg

        connection = psycopg.connect(location, autocommit=True)
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    else:
        connection = sqlite3.connect(location)
        connection.execute("BEGIN")
    with closing(connection):
        connection.execute("SELECT count(*) FROM runs").fetchall()
        yield


def test_with_another_reader_open_it_says_what_is_left(store, location, monkeypatch):
    monkeypatch.setattr("agentlens_otel.store.sqlite._BUSY_SECONDS", 0.5)
    with Serve({"store": location, "evaluators": ["no_error"]}) as serve:
        serve.send(TraceBuilder().run(MARKER, attributes={"user.id": USER}))
        serve.settle()

    with another_reader(location), monkeypatch.context() as patched:
        if "://" in location:
            patched.setattr("agentlens_otel.store.postgres._READER_WAIT_SECONDS", 0, raising=False)
        result = cli("forget", "--user", USER, "--db", location, exit_code=1)
        assert "Not finished" in result.stdout
        assert ("older transaction" if "://" in location else "store.db-wal") in result.stderr
        assert cli_json("forget", "--user", USER, "--db", location, exit_code=1)["left"]

    cli("forget", "--user", USER, "--db", location)
    assert holding(store.db, MARKER) == []


@contextmanager
def application(location, backend, evaluators):
    settings = {"store": location, "sampling": {"rate": 1}}
    processor = JudgeSpanProcessor(
        evaluators, config=settings | {"export": {"endpoint": backend.url, "forward": True}}
    )
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(processor)

    def run(user, text):
        tracer = provider.get_tracer("app")
        with tracer.start_as_current_span("invoke_agent", attributes=AGENT | {"user.id": user}) as top:
            tracer.start_span("chat", attributes=chat(text)).end()
        return f"{top.get_span_context().trace_id:032x}"

    try:
        yield processor, run
    finally:
        provider.shutdown()


@pytest.mark.parametrize(("by", "user"), [("--user", USER), ("--user", 4711), ("--trace", USER)])
def test_a_processors_batch_loses_only_the_forgotten_spans(store, location, backend, by, user):
    backend.status = lambda signal, request: 503
    with application(location, backend, []) as (processor, run):
        before, theirs, after = run("ana", "Hello"), run(user, MARKER), run(f"{user}0", "Goodbye")
        processor.force_flush()
    store.db.execute("DELETE FROM runs")

    erased = cli_json("forget", by, theirs if by == "--trace" else user, "--db", location)

    backend.status = lambda signal, request: 200
    with application(location, backend, []):
        eventually(lambda: store.outbox.backlog() == (0, 0))
    assert sorted(span.trace_id for span in backend.spans()) == sorted([before, after] * 2)
    assert erased["unsent_requests"] > 0


def test_what_a_processor_has_under_way_is_neither_cached_nor_sent(store, location, backend):
    asked, answer = threading.Event(), threading.Event()

    def reply(request):
        asked.set()
        answer.wait(30)
        return json.dumps({"reasoning": MARKER, "verdict": "pass"})

    with application(location, backend, [LLMPassFail("Helps", client=MockLLM(reply))]) as (processor, run):
        run(USER, "Hello")
        assert asked.wait(30)
        assert cli_json("forget", "--user", USER, "--db", location)["runs"] == 1
        answer.set()
        other = run("ana", "Another")
        processor.force_flush()

    assert [span.trace_id for span in backend.spans("invoke_agent")] == [other]
    assert store.db.query("SELECT user_id FROM verdict_subjects") == [("ana",)]


def test_a_trace_that_is_no_run_and_a_log_record_without_a_trace_are_found(store, location, backend):
    backend.status = lambda signal, request: 503
    logs = ExportLogsServiceRequest()
    records = logs.resource_logs.add().scope_logs.add().log_records
    for user in (USER, "kept-user"):
        add_attributes(records.add(), {"user.id": user})
    with Serve({"store": location, "export": {"endpoint": backend.url, "forward": True}}) as serve:
        plain = TraceBuilder()
        root = plain.span("GET /account", attributes={"enduser.id": USER})
        serve.send([plain.span(f"SELECT {MARKER}", root)])
        serve.send([root])
        serve.send([TraceBuilder().span("job")], resource={"user.id": USER})
        assert serve.request("POST", "/v1/logs", logs.SerializeToString(), PROTOBUF).status == 200

        cli("forget", "--user", USER, "--db", location)

        assert holding(store.db, MARKER) == []
        assert "outbox" in holding(store.db, "kept-user")


@pytest.mark.sqlite_only
def test_a_judges_own_cache_and_a_separate_spool_are_included(judge_server):
    judge_server.script = lambda prompt: json.dumps({"reasoning": MARKER, "verdict": "fail"})
    judge = {"llm_pass_fail": {"criteria": "Helps", "cache": "own.db"}}
    places = {"store": "store.db", "spool": "spool.db"}
    configure(judge, **places)
    with Serve({"judge": judge_server.settings, "evaluators": [judge], **places}) as serve:
        serve.send(TraceBuilder().run(MARKER, attributes={"user.id": USER}))
        serve.settle()

        assert cli_json("forget", "--user", USER) == {"runs": 1, "cached_verdicts": 1, "spooled_traces": 1}
        assert holding(serve.receiver.store.db, MARKER) == []


def test_a_role_that_may_not_vacuum_is_told_so(postgres_url):
    import psycopg

    cli("cache", "export", "empty.db")
    cli("cache", "import", "empty.db", "--db", postgres_url)
    with psycopg.connect(postgres_url, autocommit=True) as owner:
        owner.execute(f"ALTER DATABASE {owner.info.dbname} SET role = pg_write_all_data")
        owner.execute("GRANT SELECT ON ALL TABLES IN SCHEMA public TO pg_write_all_data")

    assert "only the owner" in cli("forget", "--user", USER, "--db", postgres_url, exit_code=1).stderr
