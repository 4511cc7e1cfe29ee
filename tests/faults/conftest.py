import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from textwrap import dedent

import pytest

from tests.support.needs import PROJECT


@pytest.fixture
def mended():
    """What a hanging server waits for. It is set at the end, so that no thread outlives its test."""
    event = threading.Event()
    yield event
    event.set()


PRELUDE = """
import asyncio, os, sqlite3, sys, threading, time
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from agentlens_otel import JudgeSpanProcessor, evaluator
from tests.support.traces import AGENT, chat, run_agent
from tests.support.waiting import eventually

provider = TracerProvider()
trace.set_tracer_provider(provider)
tracer = provider.get_tracer("shop")

def start(*evaluators, **options):
    provider.add_span_processor(JudgeSpanProcessor(evaluators or None, **options))
"""


@pytest.fixture
def write_host(judge_server, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PROJECT), prepend=os.pathsep)

    def write(program, **settings):
        usual = {
            "judge": judge_server.settings,
            "evaluators": [{"llm_rubric": "Helps"}],
            "sampling": {"rate": 1},
        }
        Path("agentlens.yaml").write_text(json.dumps(usual | settings))
        Path("host.py").write_text(PRELUDE + dedent(program))

    return write


@pytest.fixture
def run_host(write_host):
    def run(program, script="host.py", **settings):
        write_host(program, **settings)
        done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
