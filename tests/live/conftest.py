import threading

import pytest

from tests.support.live import fair


@pytest.fixture
def settings(judge_server):
    """Those of a priced judge that passes good answers."""
    judge_server.script = fair
    return {"judge": judge_server.settings | {"price": {"input": 1, "output": 2}}}


@pytest.fixture
def held(judge_server, settings):
    """The judge answers nothing until this is set."""
    release = threading.Event()
    judge_server.script = lambda prompt: release.wait(120) and fair(prompt)
    yield release
    release.set()
