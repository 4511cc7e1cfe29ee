import os
import subprocess
import sys

import pytest

from tests.support import needs

RELEASE = "a1fac4a"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The released source, from git's history."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(
        [needs.program("git"), "archive", RELEASE], cwd=needs.PROJECT, capture_output=True
    )
    if archive.returncode:
        needs.missing(f"needs the commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture
def run_released(release):
    """Runs a program on the released package, and gives what it prints."""

    def run(program, *arguments):
        environment = os.environ | {"PYTHONPATH": str(release)}
        command = [sys.executable, "-c", program, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
