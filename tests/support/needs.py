"""What some tests need from outside the project. Without it they skip, except in CI, where they fail."""

import os
import shutil
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
SHARED = PROJECT.parent / "shared"


def missing(reason):
    if os.getenv("TESTS_MUST_RUN"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared(relative):
    path = SHARED / relative
    return path if path.exists() else missing(f"needs ../shared/{relative}")


def shared_names(folder, pattern):
    """Names to parametrise with. With none to list, the pattern stands in, so `shared()` skips the test."""
    return sorted(path.name for path in (SHARED / folder).glob(pattern)) or [pattern]


def program(name):
    return shutil.which(name) or missing(f"needs the program {name}")


def setting(variable, what):
    return os.getenv(variable) or missing(f"needs {what}: set ${variable}")
