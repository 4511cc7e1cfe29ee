import pytest

from tests.support.judged_store import store  # noqa: F401 - a fixture
from tests.support.pages import Ui


@pytest.fixture
def ui():
    with Ui() as pages:
        yield pages
