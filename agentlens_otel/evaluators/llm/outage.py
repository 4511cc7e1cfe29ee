"""Noticing that a model is down, so that a batch does not wait out every case in turn."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_ROUNDS = 3


class Outage:
    """Counts rounds of retries that failed one after another. Questions asked side by side are one round.

    After the last, one question at a time still goes to the model, so a model that is back is found again.
    """

    def __init__(self) -> None:
        self.rounds = 0
        self._asking = set[object]()
        self._error: dict[str, Any] | None = None

    @property
    def refusal(self) -> dict[str, Any] | None:
        """The error to give without asking, if any."""
        return self._error if self.rounds >= _ROUNDS and self._asking else None

    @contextmanager
    def asking(self) -> Iterator[None]:
        self._asking.add(ticket := object())
        try:
            yield
        finally:
            self._asking.discard(ticket)

    def failed(self, rounds_before: int, error: dict[str, Any]) -> None:
        self.rounds, self._error = max(self.rounds, rounds_before + 1), error

    def end(self) -> None:
        self.rounds = 0
