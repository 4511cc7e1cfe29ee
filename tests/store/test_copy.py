"""Moving up from a SQLite file."""

import time
from contextlib import closing

import pytest

from agentlens_otel.store.connect import connect
from agentlens_otel.store.erasure import erase_runs
from agentlens_otel.store.jobs import Job, Lane
from agentlens_otel.store.retention import Retention
from agentlens_otel.store.search import SearchIndex
from agentlens_otel.store.store import Store
from tests.support.judged_store import JudgedStore, cli, cli_json, label_some
from tests.support.serve import Serve
from tests.support.traces import TraceBuilder

pytestmark = pytest.mark.sqlite_only
FILE = ".agentlens/agentlens.db"


@pytest.fixture
def old():
    judged = JudgedStore(FILE)
    judged.fill(6, 4, at=time.time())
    yield judged
    judged.db.close()


@pytest.fixture
def new(postgres_url):
    with closing(connect(postgres_url)) as db:
        yield Store(db)


def copy(url, source=FILE):
    """How many rows of each table were new or changed."""
    return {t["table"]: count for t in cli_json("copy", source, url) if (count := t["new"] + t["changed"])}


def rows(db, table):
    columns = [
        name for _, name, *_ in connect(":memory:").query(f"PRAGMA table_info({table})") if name != "id"
    ]
    return sorted(db.query(f"SELECT {', '.join(columns)} FROM {table}"), key=repr)


def test_every_table_arrives_and_a_second_run_changes_nothing(old, new, postgres_url):
    label_some(6)
    tables = set(old.db.tables()) & set(new.db.tables())
    tables -= {"migrations", "store_name", "copied_rows", "run_words", "failed_tools", "search_backlog"}
    tables -= {"sizes", "daily"}
    # One row in each table that is still empty, so that a table added later is tested too.
    for table in sorted(tables - {"jobs", "spending"}):
        if not rows(old.db, table):
            samples = {"TEXT": "a", "BYTEA": b"\0\xff", "DOUBLE PRECISION": 0.1}
            values = [samples.get(kind, 1) for _, _, kind, *_ in old.db.query(f"PRAGMA table_info({table})")]
            old.db.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(values))})", values)

    assert copy(postgres_url).keys() == tables - {"jobs", "spending"}
    assert copy(postgres_url) == {}
    assert Retention(new.db).content_bytes() == Retention(old.db).content_bytes() > 0
    assert {table: rows(new.db, table) for table in tables} == {
        table: rows(old.db, table) for table in tables
    }


def test_commands_and_search_give_the_same_answers(old, new, postgres_url):
    label_some(6)

    assert "Copied" in cli("copy", FILE, postgres_url).output

    for command in ("results", "report"):
        assert cli_json(command, "--db", postgres_url) == cli_json(command)
    index = SearchIndex(new.db)
    index.catch_up()
    sql, query = index.matching("bad")
    assert len(new.db.query(sql, [query])) == 4


def test_a_later_run_brings_what_is_new_and_nothing_that_has_gone(old, new, postgres_url):
    source, stored = Store(old.db), old.run()
    job = Job(*stored.key, "polite", "v1", 1.0, 0.25, time.time())
    source.jobs.put([job])
    source.ledger.book(job.created, spent=1, reserved=0.25)
    source.outbox.put("traces", [("t", b"sent")], 0)
    copy(postgres_url)
    assert new.ledger.balance(job.created) == (1, 0.25)
    assert new.results.awaiting([job.trace_id]) == {stored.key: 1}
    assert new.jobs.take([Lane("polite", "v1")], 9) == [job]
    new.jobs.finish(job)
    new.ledger.book(job.created, spent=0.125, reserved=-0.25)
    new.outbox.remove(list(new.outbox.take("traces", 1)))
    erase_runs(new.db, [stored.key])

    old.fill(5, 0, at=time.time())
    source.ledger.book(job.created, spent=2)
    copy(postgres_url)

    assert (new.jobs.pending(), new.outbox.backlog(), new.results.run(stored.key)) == (0, (0, 0), None)
    assert new.ledger.balance(job.created) == (3.125, 0)
    assert [version["judged"] for version in cli_json("report", "--db", postgres_url)] == [15]


def test_two_stores_add_up(old, postgres_url):
    other = JudgedStore("other.db")
    other.runs = 100
    other.fill(6, 4, at=time.time())

    copy(postgres_url)
    copy(postgres_url, "other.db")

    assert len(cli_json("results", "--db", postgres_url)) == 20
    assert [version["judged"] for version in cli_json("report", "--db", postgres_url)] == [20]


def test_open_traces_and_waiting_jobs_are_finished_on_the_server(postgres_url, judge_server):
    settings = {"evaluators": [{"llm_pass_fail": "Helps"}]}
    with Serve(settings) as without_a_model:
        without_a_model.send(TraceBuilder().run("First"))
        without_a_model.advance(11)
        *children, top = TraceBuilder().run("Second")
        without_a_model.send(children)

    assert copy(postgres_url)["jobs"] == 1

    with Serve(settings | {"store": postgres_url, "judge": judge_server.settings}) as serve:
        serve.send([top])
        serve.settle()
        assert [result.outcome for result in serve.results()] == ["pass", "pass"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param(["postgresql://me:hunter2@127.0.0.1/db", FILE], "SQLite file first", id="swapped"),
        pytest.param(
            ["typo.db", "postgresql://me:hunter2@127.0.0.1/db"], "no store at typo.db", id="no file"
        ),
    ],
)
def test_wrong_arguments(arguments, message):
    output = cli("copy", *arguments, exit_code=2).output

    assert message in output
    assert "hunter2" not in output
