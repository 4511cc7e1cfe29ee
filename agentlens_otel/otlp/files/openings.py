"""Telling a JSON trace file from a dataset by its first bytes, which may end anywhere."""

import re

# Anchored, because a dataset may quote a trace in one of its cells.
_TRACE_OPENING = re.compile(
    rb"""(?:\xef\xbb\xbf)?[\s\[]*\{\s*(?:"(?:result|trace)"\s*:\s*\{\s*)?(?:
        "(?:resource(?:Spans|Logs|Metrics|_metrics)|batches|traceID)"
      | "data"\s*:\s*\[\s*\{\s*"(?:traceID|spans|processes)"
      | "name"\s*:\s*"(?:[^"\\]|\\.)*"\s*,\s*"context"\s*:\s*\{\s*"trace_id"
      | "name"\s*:\s*\{\s*"[0-9a-f]{16}"\s*:
      | "body"\s*:.*?"severity_number"\s*:
    )""",
    re.VERBOSE | re.DOTALL,
)
# The keys that mark the exports of Phoenix and Langfuse, in whatever order they come.
_MARKS = [
    set(keys.split())
    for keys in (
        "/resource_spans",
        "/context/trace_id /span_kind",
        "/data/context/trace_id",
        "/data/attributes/value/string_value",
        "/data/start_time_unix_nano",
        "/start_time_unix_nano /span_id",
        "/context.trace_id",
        "/name /span_kind /start_time /status_code",
        "/trace/id /trace/timestamp",
        "/trace/id /trace/projectId",
        "/observations/traceId",
    )
]
# Langfuse's API gives a trace with an `id` and an `input`, as a dataset's row has.
_API_TRACE_MARKS = [
    {"/htmlPath"},
    {"/timestamp", "/observations/traceId"},
    {"/timestamp", "/projectId", "/bookmarked"},
]
_DEPTH = 4
_TOKEN = re.compile(rb'"((?:[^"\\]|\\.)*+)(?:"\s*(:?))?|[{}]', re.DOTALL)


def opens_like_traces(head: bytes) -> bool:
    if _TRACE_OPENING.match(head):
        return True
    keys = _first_keys(head) if head.lstrip(b"\xef\xbb\xbf[ \t\r\n").startswith(b"{") else set()
    return any(marks <= keys for marks in (_API_TRACE_MARKS if "/input" in keys else _MARKS))


def _first_keys(head: bytes) -> set[str]:
    """The path of each key in the first object, down to the depth of the marks. Lists add nothing to one."""
    keys: set[str] = set()
    path: list[str] = []
    for token in _TOKEN.finditer(head):
        if token[0] == b"{":
            path.append("")
        elif token[0] == b"}":
            path.pop()
            if not path:
                break
        elif token[2] and len(path) <= _DEPTH:
            path[-1] = token[1].decode(errors="replace")
            keys.add("/" + "/".join(path))
    return keys
