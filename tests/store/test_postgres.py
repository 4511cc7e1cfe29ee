"""What is particular to a store on a server: its URL, its outages, and forks."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider

from agentlens_otel import JudgeSpanProcessor, NoError
from agentlens_otel.errors import StoreError
from agentlens_otel.store import connect as connecting
from agentlens_otel.store.connect import connect
from agentlens_otel.store.results import Results
from tests.support.judged_store import cli, cli_json
from tests.support.postgres import OwnServer, free_port, new_database
from tests.support.serve import Serve
from tests.support.traces import TraceBuilder, run_agent
from tests.support.waiting import eventually

pytest.importorskip("psycopg")
INVALID = "not a valid PostgreSQL URL"


@pytest.fixture(scope="module")
def server():
    with OwnServer() as own:
        yield own


@pytest.mark.parametrize(
    ("url", "message"),
    [
        pytest.param("postgresql://me:hunter2@{here}/db", "cannot be reached", id="nothing listens"),
        pytest.param(" Postgres://me@{here}/db?password=hunter2\n", "cannot be reached", id="loosely typed"),
        pytest.param("postgresql://me:a@hunter2@{here}/db", INVALID, id="@ in the password"),
        pytest.param("postgresql://me:hunter2/a@{here}/db", INVALID, id="/ in the password"),
        pytest.param("postgresql://me:%hunter2@{here}/db", INVALID, id="% in the password"),
        pytest.param("postgresql://me:hunter2@[::1/db", INVALID, id="open bracket"),
        pytest.param("postgresql://me:hunter2@127.0.0.1:99999/db", INVALID, id="port out of range"),
        pytest.param("postgresql://me:hunter2@{here}/db?colour=red", INVALID, id="unknown parameter"),
        pytest.param("postgresql://me:hunter2@{here}/db?sslmode=yes", "sslmode", id="bad parameter"),
        pytest.param("postgresql+psycopg://me:hunter2@{here}/db", "is not supported", id="SQLAlchemy's form"),
        pytest.param("postgresql:/me:hunter2@{here}/db", "give a file path or", id="one slash"),
        pytest.param("host=127.0.0.1 password=hunter2", "give a file path or", id="keywords"),
    ],
)
def test_a_bad_url_gets_one_message_without_the_password(url, message):
    output = cli("results", "--db", url.format(here=f"127.0.0.1:{free_port()}"), exit_code=2).output

    assert message in output
    assert "hunter2" not in output
    assert len(output.splitlines()) == 1
    assert list(Path().iterdir()) == []


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "agentlens_otel.store.postgres", raising=False)

    output = cli("results", "--db", f"postgresql://127.0.0.1:{free_port()}/db", exit_code=2).output

    assert "agentlens-otel[postgres]" in output


def test_help_and_sqlite_do_not_import_the_driver():
    program = """
import sys
from agentlens_otel.cli import main
from agentlens_otel.store.connect import connect
from agentlens_otel.store.store import Store
main(["--help"], standalone_mode=False)
Store(connect("store.db"))
sys.exit("psycopg" in sys.modules)"""

    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def test_reading_commands_leave_an_empty_database_empty(postgres_url):
    assert "there is no store at postgresql://" in cli("report", "--db", postgres_url, exit_code=2).output
    with closing(connect(postgres_url, lazy=True)) as db:
        assert db.tables() == []


def test_a_database_that_cannot_hold_all_text_is_refused():
    with new_database("ENCODING LATIN1 LOCALE 'C'") as url, pytest.raises(StoreError, match="not UTF8"):
        connect(url)


def test_a_transaction_in_which_an_error_was_caught_does_not_pass_for_committed(postgres_url):
    with closing(connect(postgres_url)) as db, pytest.raises(StoreError, match="nothing was committed"):  # noqa: SIM117
        with db.transaction(), suppress(StoreError):
            db.query("SELECT 1 / 0")


def test_a_receiver_that_the_server_refuses_does_not_start(server):
    with pytest.raises(StoreError, match="password authentication failed") as refusal:
        Serve({"store": server.url.replace(server.password, "hunter2")}).__enter__()

    assert "hunter2" not in str(refusal.value)


def test_a_service_that_never_reaches_its_store_gives_up(monkeypatch):
    monkeypatch.setattr(connecting, "_FIRST_CONTACT_SECONDS", 0)
    database = connecting.connect_despite_outage(f"postgresql://127.0.0.1:{free_port()}/db")

    with pytest.raises(StoreError, match="cannot be reached"):
        connecting.await_first_contact(database, threading.Event())


def test_a_receiver_starts_in_an_outage_and_rides_out_another(server, caplog):
    server.stop()
    with Serve({"store": server.url, "evaluators": ["no_error"]}) as serve:
        for _ in range(2):
            spans = TraceBuilder().run()
            assert serve.request("GET", "/healthz").status == serve.post_spans(spans).status == 503
            assert serve.request("GET", "/metrics").status == 200
            server.start()
            eventually(lambda: serve.request("GET", "/healthz").status == 200)
            serve.send(spans)
            server.stop("immediate")
        server.start()
        eventually(lambda: serve.request("GET", "/healthz").status == 200)
        serve.settle()

        assert len(serve.results()) == 2
    assert "cannot be reached" in caplog.text
    assert server.password not in caplog.text


def test_connections_that_died_while_idle_cost_no_request(server):
    with closing(connect(server.url)) as db:
        server.stop()
        server.start()

        assert db.scalar("SELECT 1") == 1


def traced(store):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(
        JudgeSpanProcessor([NoError()], config={"store": store, "sampling": {"rate": 1}})
    )
    return provider


def test_a_host_starts_without_waiting_for_a_silent_server():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        start = time.monotonic()
        provider = traced(f"postgresql://127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=60")
        waited = time.monotonic() - start
    provider.shutdown()

    assert waited < 30


def test_runs_of_a_host_that_started_in_an_outage_reach_the_store(server):
    server.stop()
    provider = traced(server.url)
    trace_id = run_agent(provider.get_tracer("shop"))
    server.start()

    assert provider.force_flush()
    provider.shutdown()
    with closing(connect(server.url)) as db:
        assert Results(db).awaiting([trace_id])


def test_a_host_and_its_forked_children_share_the_store(postgres_url):
    program = """
import os, sys
from tests.store.test_postgres import run_agent, traced
provider = traced(sys.argv[1])
def work():
    run_agent(provider.get_tracer("shop"))
    assert provider.force_flush()
work()
for _ in range(2):
    if os.fork() == 0:
        work()
        sys.exit()
assert [os.wait()[1], os.wait()[1]] == [0, 0]
work()"""
    project = Path(__file__).parents[2]

    done = subprocess.run([sys.executable, "-c", program, postgres_url], cwd=project, capture_output=True)

    assert done.returncode == 0, done.stderr
    assert b"agentlens" not in done.stderr
    assert len(cli_json("results", "--db", postgres_url)) == 4
