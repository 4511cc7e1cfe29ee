"""The package as a user gets it: built, and installed far from the checkout."""

import subprocess
import sys

import pytest

from tests.support.needs import PROJECT, program, setting


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(900)
def test_the_demo_works_from_a_wheel_and_from_a_git_url(tmp_path):
    setting("TEST_INSTALL", "a package index and a few minutes")
    uv, command = program("uv"), tmp_path / "venv/bin/agentlens-otel"
    run(uv, "venv", "--python", sys.executable, "venv")
    run(uv, "build", "--wheel", "--out-dir", "dist", PROJECT)

    for source in (*tmp_path.glob("dist/*.whl"), f"git+{PROJECT.as_uri()}"):
        run(uv, "pip", "install", "--python", "venv", source)
        assert "5 of 15 runs failed" in run(command, "demo", "--exit")
        run(uv, "pip", "uninstall", "--python", "venv", "agentlens-otel")
