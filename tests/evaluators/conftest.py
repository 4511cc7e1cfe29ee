import pytest


@pytest.fixture(autouse=True)
def _no_custom_evaluators_left_behind():
    from agentlens_otel.evaluators.custom import registered

    before = dict(registered)
    yield
    registered.clear()
    registered.update(before)
