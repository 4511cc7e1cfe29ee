"""Asking for the pages as a browser would, and a store to put behind them."""

import html
import json
import re
from contextlib import ExitStack
from urllib.parse import urlencode

from agentlens_otel.config import parse_config
from agentlens_otel.model import EvalResult
from agentlens_otel.serving.access import Address
from agentlens_otel.serving.pages import serving_pages
from agentlens_otel.store.search import SearchIndex
from tests.support.clock import Clock
from tests.support.judged_store import MIDNIGHT, JudgedStore
from tests.support.postgres import default_store
from tests.support.serve import Serve, _Client

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def words(markup):
    """What a reader sees, on one line."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


class Browsing(_Client):
    def get(self, path, status=200, headers=None):
        response = self.request("GET", path, headers=headers)
        assert response.status == status, words(response.body.decode())
        return response.body.decode()

    def read(self, path, status=200):
        return words(self.get(path, status))

    def listed(self, query=""):
        """The requests in the inbox, in order."""
        return [
            words(title) for title in re.findall(r'<a class="title"[^>]*>(.*?)</a>', self.get(f"/?{query}"))
        ]

    def post(self, path, fields, status=303):
        """Gives where the form leads, or else what the page says."""
        response = self.request("POST", path, urlencode(fields, doseq=True), FORM | {"Origin": self.url})
        assert response.status == status, words(response.body.decode())
        return response.headers["Location"] or words(response.body.decode())

    def feedback(self, trace_id, thumb, **more):
        body = json.dumps({"trace_id": trace_id, "thumb": thumb, **more})
        assert self.request("POST", "/v1/feedback", body).status == 200


class ServeWithPages(Serve, Browsing):
    pass


class Ui(Browsing):
    """The pages alone, as `ui` serves them, an hour after the store's usual run."""

    def __init__(self, settings=None):
        self.config = parse_config({"store": default_store()} | (settings or {}))
        self.clock = Clock(MIDNIGHT + 3600)

    def __enter__(self):
        self._stack = ExitStack()
        self.store = JudgedStore(self.config.store)
        self._stack.callback(self.store.db.close)
        self.url = self._stack.enter_context(serving_pages(self.config, Address.parse("0"), clock=self.clock))
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def add(self, request, scores=None, *, reason="Because.", details=None, **run):
        """A run with each judge's score, which passes from 0.75. Gives its key."""
        stored = self.store.run(input=request, **run)
        for name, score in (scores or {"polite": 0}).items():
            self.store.keep(stored, EvalResult(name, score, score >= 0.75, reason, details or {}, "v1"))
        while SearchIndex(self.store.db).catch_up():
            pass
        return stored.key


def link(markup, text):
    """Where the first link that shows this text leads."""
    links = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', markup, re.S)
    return next(html.unescape(href).partition("#")[0] for href, inner in links if text in words(inner))
