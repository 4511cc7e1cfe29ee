from contextlib import ExitStack, closing

import pytest

from agentlens_otel.store.connect import connect
from agentlens_otel.store.store import Store


@pytest.fixture(params=["sqlite", "postgres"])
def location(request):
    return "store.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def open_store(location):
    """Each call opens the same store again, as another process would."""
    with ExitStack() as stack:
        yield lambda: Store(stack.enter_context(closing(connect(location))))


@pytest.fixture
def store(open_store):
    return open_store()
