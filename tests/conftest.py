import gc
import os
import signal
from functools import cache

import pytest
from opentelemetry import trace
from opentelemetry.util._once import Once

from agentlens_otel.evaluators.llm.litellm_client import preload_litellm
from agentlens_otel.store.connect import connect
from tests.support.backend import Backend
from tests.support.phoenix import running_phoenix
from tests.support.postgres import new_database
from tests.support.scripted_judge import ScriptedJudge

# litellm must not fetch prices or header lists, or read a developer's .env file.
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_OFFLINE_MODE="true",
    LITELLM_MODE="PRODUCTION",
)
# As the commands do. At the default, the collector keeps walking litellm's heap.
gc.set_threshold(20_000)
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _own_folder_and_environment(tmp_path, monkeypatch):
    """No test sees the developer's keys or settings, or writes to the checkout."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(
            ("AGENTLENS_", "OTEL_", "OPENAI_", "ANTHROPIC_", "LANGFUSE_", "PHOENIX_", "TYPESAFE_")
        ):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _store_engine(_own_folder_and_environment, request, monkeypatch):
    """With TEST_STORE=postgres, the commands, `Serve` and `JudgedStore` get a new database by default."""
    if os.getenv("TEST_STORE") == "postgres" and not request.node.get_closest_marker("sqlite_only"):
        with new_database(like=request.getfixturevalue("_empty_store")) as url:
            monkeypatch.setenv("AGENTLENS_DB", url)
            yield
    else:
        yield


@pytest.fixture(scope="session")
def _empty_store():
    """Copying a store is much quicker than running the migrations for each test."""
    with new_database() as url:
        connect(url).close()
        yield url


@pytest.fixture
def postgres_url():
    with new_database() as url:
        yield url


_preload_once = cache(preload_litellm)


@pytest.fixture
def judge_server():
    # Its import takes seconds, which must not count towards the timeout of whichever test comes first.
    _preload_once()
    with ScriptedJudge() as server:
        yield server


@pytest.fixture
def backend():
    with Backend() as server:
        yield server


@pytest.fixture
def phoenix():
    with running_phoenix() as server:
        yield server


@pytest.fixture
def decider():
    from tests.support.scripted_decider import ScriptedDecider

    with ScriptedDecider() as server:
        yield server


@pytest.fixture
def own_tracer_provider(monkeypatch):
    """The global provider can be set only once, so each test starts without one."""
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())
