"""Backends that keep scores of their own. Each is a module here with a `Backend`, named in
`ScoreSettings`.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import orjson

from agentlens_otel.config import ScoreSettings
from agentlens_otel.emit.endpoints import score_endpoint
from agentlens_otel.emit.http import HttpClient, StatusError
from agentlens_otel.emit.scores import Score, read_scores
from agentlens_otel.emit.senders import Sender, SendError


class ScoreSender(Sender):
    """Posts scores from the outbox as the JSON that one backend wants."""

    keeps_order = True
    # The path at which it takes OTLP. People paste that URL where the base is wanted.
    otlp_path = ""
    # How to give it a key, for the message when it refuses ours.
    key_hint = ""

    def __init__(self, settings: ScoreSettings, authorization: str | None) -> None:
        endpoint = score_endpoint(settings, authorization)
        base = endpoint.url.removesuffix("/v1/traces").removesuffix(self.otlp_path)
        self.has_login = "authorization" in endpoint.headers
        self._client = HttpClient(replace(endpoint, url=base))

    @abstractmethod
    def requests(self, scores: Sequence[Score]) -> Iterable[tuple[str, Any]]:
        """The path and the document of each request."""

    def send(self, request: bytes) -> None:
        for path, document in self.requests(read_scores(request)):
            try:
                self._client.post(orjson.dumps(document), {"content-type": "application/json"}, path)
            except StatusError as error:
                if error.status in (401, 403):
                    raise SendError(f"{error}. Check {self.key_hint}") from None
                if error.status in (404, 405):
                    raise SendError(f"{error} at {path}. Check its endpoint in export.scores") from None
                raise

    def close(self) -> None:
        self._client.close()
