"""Which tool spans record one call: a framework, an MCP client and an MCP server may each write one."""

from collections.abc import Mapping

from agentlens_otel.dialects.turns import Call
from agentlens_otel.dialects.view import SpanView

# A second record of a call starts near the first, so only that many are compared.
_NEIGHBOURS = 16


def same_calls(calls: Mapping[SpanView, Call]) -> list[list[SpanView]]:
    """The spans of each call, the outermost first. `calls` is in start order."""
    if len(calls) < 2:
        return [[view] for view in calls]
    nested: dict[SpanView, list[SpanView]] = {}
    for view in calls:
        # By parents and not by time, since a server's clock may be behind its client's.
        outer = view
        for _ in range(_NEIGHBOURS):
            above = outer.within
            if above is None or above not in calls or not _same_tool(above, outer, calls):
                break
            outer = above
        records = nested.setdefault(outer, [outer])
        if view is not outer:
            records.append(view)
    groups: list[list[SpanView]] = []
    busy_until = -1
    for records in nested.values():
        near = groups[-_NEIGHBOURS:] if records[0].span.start_ns < busy_until else ()
        same = next((group for group in near if _side_by_side(group, records, calls)), None) if near else None
        for view in records:
            busy_until = max(busy_until, view.span.end_ns)
        if same is None:
            groups.append(records)
        else:
            same += records
            same.sort(key=_is_mcp)
    return groups


def _is_mcp(view: SpanView) -> bool:
    return "mcp.method.name" in view.span.attributes or view.span.name.startswith("tools/call")


def _same_tool(outer: SpanView, inner: SpanView, calls: Mapping[SpanView, Call]) -> bool:
    """Frameworks put the MCP server's name before the tool's."""
    name, own = calls[outer].name or "", calls[inner].name or ""
    return name == own or (_is_mcp(inner) and name.endswith(tuple(mark + own for mark in "_-./:")))


def _side_by_side(group: list[SpanView], records: list[SpanView], calls: Mapping[SpanView, Call]) -> bool:
    """Whether spans that are not inside each other are about one call all the same."""
    first, second = sorted((group[0], records[0]), key=_is_mcp)
    if max(first.span.start_ns, second.span.start_ns) >= min(first.span.end_ns, second.span.end_ns):
        return False
    one, other = calls[first], calls[second]
    if not _same_tool(first, second, calls):
        return False
    if not _is_mcp(second):
        return one.id is not None and (one.id, one.arguments) == (other.id, other.arguments)
    if None not in (one.arguments, other.arguments) and one.arguments != other.arguments:
        return False
    ours, theirs = _requests(group), _requests(records)
    return not ours or not theirs or bool((ours & theirs) - {(None, None)})


def _requests(views: list[SpanView]) -> set[tuple[object, object]]:
    """Calls that run in parallel differ in the id of their request, or of their session."""
    attributes = (view.span.attributes for view in views if _is_mcp(view))
    ids = ((each.get("jsonrpc.request.id"), each.get("mcp.session.id")) for each in attributes)
    return {(None, None) if request is None else (str(request), session) for request, session in ids}
