import os

import pytest

from tests.support.backend import Backend
from tests.support.scripted_judge import ScriptedJudge

# litellm must not fetch prices or header lists, or read a developer's .env file.
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_OFFLINE_MODE="true",
    LITELLM_MODE="PRODUCTION",
)


@pytest.fixture(autouse=True)
def _own_folder_and_environment(tmp_path, monkeypatch):
    """No test sees the developer's keys or settings, or writes to the checkout."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("AGENTLENS_", "OTEL_", "OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)


@pytest.fixture
def judge_server():
    with ScriptedJudge() as server:
        yield server


@pytest.fixture
def backend():
    with Backend() as server:
        yield server
