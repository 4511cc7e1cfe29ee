import threading

import pytest


@pytest.fixture
def mended():
    """What a hanging server waits for. It is set at the end, so that no thread outlives its test."""
    event = threading.Event()
    yield event
    event.set()
