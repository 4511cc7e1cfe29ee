"""What a page is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

from agentlens_otel.config import Config
from agentlens_otel.errors import InputError
from agentlens_otel.reading import RunKey, StoreReader
from agentlens_otel.text import one_line, storable
from agentlens_otel.web.actions import Actions


@dataclass(frozen=True, slots=True)
class Site:
    """Holds what every page works with: a way to read, a way to write, and the configuration."""

    reader: StoreReader
    actions: Actions
    # It is called at each request, so that a reloaded configuration takes effect at once.
    config: Callable[[], Config]
    # Where this process takes OTLP over gRPC. None if it only shows a store.
    grpc: str | None = None
    # Only a receiver can see its spool.
    open_traces: Callable[[], int] = lambda: 0


@dataclass(frozen=True, slots=True)
class PageRequest:
    """One request for a page, with the fields of its path, query and form. `runs` are the `run` fields."""

    now: float
    origin: str
    fields: Mapping[str, str]
    runs: Sequence[RunKey] = ()
    cookies: Mapping[str, str] = field(default_factory=dict, kw_only=True)

    def text(self, name: str) -> str:
        return self.fields.get(name, "").strip()

    def number(self, name: str, default: int, most: int) -> int:
        text = self.text(name) or str(default)
        if not (text.isdecimal() and len(text) < 20 and 1 <= int(text) <= most):
            raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {one_line(text, 40)!r}")
        return int(text)

    @property
    def run(self) -> RunKey:
        if len(self.runs) != 1:
            raise InputError("the form must name one run")
        return self.runs[0]

    @property
    def back(self) -> str:
        """Where a form leads once it is done: always one of our own pages."""
        path = quote(self.text("back"), safe="/?&=%+#:")
        return path if path.startswith("/") and not path.startswith("//") else "/"


@dataclass(frozen=True, slots=True)
class Page:
    """An answer that is a template and the values to fill it with."""

    template: str
    values: Mapping[str, Any] = field(default_factory=dict)
    status: int = 200
    # For the browser to keep.
    cookies: Mapping[str, str] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True, slots=True)
class Redirect:
    """An answer that sends the browser to another page."""

    location: str
    cookies: Mapping[str, str] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True, slots=True)
class Download:
    """An answer that the browser saves as a file."""

    name: str
    body: bytes


def error_page(status: int, title: str, message: str) -> Page:
    return Page("error.html", {"title": title, "message": message}, status)


def url(path: str, fields: Mapping[str, object] | None = None, **changes: object) -> str:
    """Empty fields are left out."""
    given = {**(fields or {}), **changes}
    query = urlencode({name: storable(str(value)) for name, value in given.items() if value})
    return f"{path}?{query}" if query else path


def run_url(key: RunKey, **more: object) -> str:
    return f"/runs/{quote(key[0], safe='')}?{urlencode({'span': key[1]})}{_more(more)}"


def conversation_url(session_id: str, service: str, **more: object) -> str:
    """A service with no name is asked for by an empty value."""
    session_id, query = storable(session_id), urlencode({"service": service}) + _more(more)
    # A browser takes these two for folders, however they are escaped.
    if session_id in (".", ".."):
        return f"/conversations/?id={session_id}&{query}"
    return f"/conversations/{quote(session_id, safe='')}?{query}"


def _more(fields: Mapping[str, object]) -> str:
    """The plain inbox is where `back` leads anyway."""
    return url("", {name: value for name, value in fields.items() if value != "/"}).replace("?", "&", 1)


def run_field(key: RunKey) -> str:
    return ":".join(key)


def read_run_field(text: str) -> RunKey:
    trace_id, _, span_id = text.rpartition(":")
    return trace_id, span_id
