"""The package as a user gets it: built, and installed far from the checkout."""

import subprocess
import sys

import pytest

from tests.support.needs import PROJECT, setting


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(900)
def test_the_demo_works_from_a_wheel_and_from_a_git_url(tmp_path):
    setting("TEST_INSTALL", "a package index and a few minutes")
    run(sys.executable, "-m", "venv", "venv")
    pip, command = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/agentlens-otel"
    run(pip, "wheel", "--no-deps", "--wheel-dir", "dist", PROJECT)

    for source in (*tmp_path.glob("dist/*.whl"), f"git+{PROJECT.as_uri()}"):
        run(pip, "install", "--no-compile", source)
        assert "3 of 15 runs failed" in run(command, "demo", "--exit")
        run(pip, "uninstall", "--yes", "agentlens-otel")
