from tests.support.judged_store import store

__all__ = ["store"]
