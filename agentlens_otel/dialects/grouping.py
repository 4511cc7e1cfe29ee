"""Which spans of a trace make up which run."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from agentlens_otel.dialects.agents import agent_name
from agentlens_otel.dialects.content import Content
from agentlens_otel.dialects.conversation import conversation_of
from agentlens_otel.dialects.dialect import Role
from agentlens_otel.dialects.exchange import Exchange
from agentlens_otel.dialects.late_calls import is_remark
from agentlens_otel.dialects.model_calls import last_call, model_calls
from agentlens_otel.dialects.usage import tokens
from agentlens_otel.dialects.view import SpanView, tolerantly

_ENCLOSING = (Role.MODEL, Role.TOOL, Role.GUARD)
_WORK = (Role.MODEL, Role.TOOL)
# JavaScript records start times in whole milliseconds.
_CLOCK_SLACK_NS = 1_000_000
# How many of the runs that started just before a span are asked whether they hold it.
_CANDIDATES = 32
# A reply longer than this is no title or verdict, which spares decoding it.
_REMARK_TOKENS = 40


@dataclass(slots=True, eq=False)
class Group:
    """The spans of one run. `heads` is the top span and the siblings it handed over to, if it arrived."""

    heads: list[SpanView]
    views: list[SpanView] = field(default_factory=list)


def start_order(view: SpanView) -> tuple[int, int, str]:
    span = view.span
    return span.start_ns, -span.end_ns, span.span_id


def group_runs(by_id: dict[str, SpanView]) -> list[Group]:
    views = sorted(by_id.values(), key=start_order)
    _link(views, by_id)
    for view in views:
        if view.top is view and view.get("has_turns"):
            _split_into_turns(view, views)
    groups = _groups(views)
    # A view that refers to itself would keep its trace's memory until the cycle collector runs.
    for view in views:
        view.top = None
        if view.root is view:
            view.root = None
    return groups


def _split_into_turns(session: SpanView, views: list[SpanView]) -> None:
    """An agent's span that lasts for several of the user's turns gives way to the spans of those."""
    inside = [view for view in views if view.top is session]
    turns = {view for view in inside if view.parent is session and view.get("is_turn")}
    if len(turns) < 2:
        return
    session.role = Role.STEP
    for turn in turns:
        turn.role = Role.AGENT
    for view in inside:
        above: SpanView | None = view
        while above is not None and above not in turns:
            above = above.parent
        view.top = above


def _groups(views: list[SpanView]) -> list[Group]:
    by_top: dict[SpanView, Group] = {}
    outside: defaultdict[SpanView | None, list[SpanView]] = defaultdict(list)
    for view in views:
        if (top := view.top) is None:
            outside[view.root].append(view)
        elif top in by_top:
            by_top[top].views.append(view)
        else:
            by_top[top] = Group([top], [view])
    if len(by_top) == 1 and not outside:
        return list(by_top.values())
    for top in _chain_steps(by_top, outside):
        outside[top] = by_top.pop(top).views
    groups = _adopt_sub_agents(sorted(by_top.values(), key=_top_order))
    groups += _place_outside_spans(groups, outside.values())
    for group in groups:
        group.views.sort(key=start_order)
    return _join_handoffs(sorted(groups, key=_top_order))


def _chain_steps(by_top: dict[SpanView, Group], roots: Iterable[SpanView | None]) -> list[SpanView]:
    """A parser beside a model call has the kind of the chain around both, but is no run without it."""
    missing = {root.span.parent_id for root in roots if root and root.orphaned and root.role is Role.MODEL}
    return [
        top
        for top, group in by_top.items()
        if top.span.parent_id in missing
        and not any(view.role in _WORK for view in group.views)
        and agent_name(top) is None
    ]


def _top_order(group: Group) -> tuple[int, int, str]:
    return start_order((group.heads or group.views)[0])


def _link(views: list[SpanView], by_id: dict[str, SpanView]) -> None:
    """Give each span its place, parents first. A cycle is broken where it closes."""
    for view in views:
        path = []
        above: SpanView | None = view
        while above is not None and above.root is None:
            above.root = above
            path.append(above)
            above = by_id.get(above.span.parent_id or "")
        if above is None:
            path[-1].orphaned = path[-1].span.parent_id is not None
        elif above.root is above and above in path:
            while path[-1] is not above:
                path.pop().root = None
            above = None
        for each in reversed(path):
            if above is not None:
                each.parent, each.root, each.top, each.orphaned = above, above.root, above.top, above.orphaned
                if above.role in _ENCLOSING:
                    each.within, each.aside = above, above.aside or above.role is not Role.MODEL
                else:
                    each.within, each.aside = above.within, above.aside
            if each.top is None and each.role is Role.AGENT and each.within is None:
                each.top = each
            above = each


def _tree(view: SpanView) -> str:
    """The id of the highest ancestor that the span is known to have, whether or not that arrived."""
    root = (view.root or view).span
    return root.parent_id or root.span_id


class _Timeline:
    """Runs in start order, to look up by time."""

    def __init__(self, groups: Iterable[Group] = ()) -> None:
        self._groups = list(groups)

    def add(self, group: Group) -> None:
        self._groups.append(group)

    def _started_by(self, time_ns: int) -> int:
        return bisect_right(self._groups, time_ns, key=lambda group: group.heads[0].span.start_ns)

    def holding(self, view: SpanView) -> list[Group]:
        """The runs whose top span lasts throughout this span, the latest to start first."""
        end = self._started_by(view.span.start_ns)
        recent = reversed(self._groups[max(0, end - _CANDIDATES) : end])
        last_moment = max(view.span.start_ns, view.span.end_ns - _CLOCK_SLACK_NS)
        return [group for group in recent if last_moment <= group.heads[0].span.end_ns]

    def nearest(self, view: SpanView) -> Group:
        def distance(group: Group) -> int:
            top = group.heads[0].span
            return max(top.start_ns - view.span.end_ns, view.span.start_ns - top.end_ns)

        after = self._started_by(view.span.start_ns)
        return min(self._groups[max(0, after - 1) : after + 1], key=distance)


def _adopt_sub_agents(groups: list[Group]) -> list[Group]:
    """An agent whose link to its caller was filtered out joins the run it happened in.

    Items of a batch overlap too, but they share a parent or an agent.
    """
    kept, timeline = [], _Timeline()
    for group in groups:
        top = group.heads[0]
        for host in timeline.holding(top) if top.orphaned else ():
            if _tree(host.heads[0]) != _tree(top) and _identity(host.heads[0]) != _identity(top):
                host.views += group.views
                break
        else:
            kept.append(group)
            timeline.add(group)
    return kept


def _place_outside_spans(agents: list[Group], trees: Iterable[list[SpanView]]) -> list[Group]:
    """Add the spans that are under no agent to the agents' runs. Gives the runs that the rest make."""
    neighbours: defaultdict[str | None, _Timeline] = defaultdict(_Timeline)
    for group in agents:
        for key in {_tree(group.heads[0]), group.heads[0].span.parent_id} - {None}:
            neighbours[key].add(group)
    everyone = _Timeline(agents)
    rooted: list[Group] = []
    orphans: list[list[SpanView]] = []
    for views in trees:
        root = views[0].root or views[0]
        if _tree(root) in neighbours:
            _place_beside(views, neighbours)
        elif root.orphaned and (hosts := everyone.holding(root)):
            # The ancestors of an adopted sub-agent come along too: they happened inside the run.
            hosts[0].views += views
        elif root.orphaned and root.role is not None:
            orphans.append(views)
        elif any(view.role in _WORK for view in views):
            rooted.append(Group([root], views))
    timeline, headless = _Timeline(sorted(rooted, key=_top_order)), Group([])
    for views in orphans:
        next(iter(timeline.holding(views[0])), headless).views += views
    return [*rooted, headless] if any(view.role in _WORK for view in headless.views) else rooted


def _place_beside(views: list[SpanView], neighbours: dict[str | None, _Timeline]) -> None:
    """A guardrail or title generator next to an agent counts for its run, but does not speak for it."""
    placed: dict[SpanView | None, Group] = {}
    for view in views:
        group = placed.get(view.parent)
        if group is None and view.role is not None and view.role is not Role.STEP:
            timeline = neighbours.get(view.span.parent_id) or neighbours[_tree(view)]
            group = timeline.nearest(view)
        if group is not None:
            view.aside = True
            placed[view] = group
            group.views.append(view)


def _identity(view: SpanView) -> str:
    return agent_name(view) or view.span.name


def _join_handoffs(groups: list[Group]) -> list[Group]:
    joined: list[Group] = []
    # For each tree, the latest run, its latest part, and the agents that have had their turn in it.
    latest: dict[str, tuple[Group, Group, set[str]]] = {}
    for group in groups:
        if not group.heads or group.heads[0].role is not Role.AGENT:
            joined.append(group)
            continue
        top = group.heads[0]
        run, previous, agents = latest.get(_tree(top), (None, group, set()))
        if run is not None and tolerantly(_remarks_on, previous, group):
            for view in group.views:
                view.aside = True
            run.views += group.views
            continue
        if run is not None and tolerantly(_continues, previous, group, agents):
            run.heads.append(top)
            run.views += group.views
        else:
            run, agents = Group([top], list(group.views)), set()
            joined.append(run)
        agents.add(_identity(top))
        latest[_tree(top)] = run, group, agents
    for run in joined:
        run.views.sort(key=start_order)
    return joined


def _remarks_on(previous: Group, following: Group) -> bool:
    """Whether a sibling agent only gives the answer a title or a verdict."""
    earlier, later = previous.heads[0].span, following.heads[0].span
    # The same agent again is a new turn. Chains are named after their class, which tells nothing.
    if later.name == earlier.name and later.name.startswith("invoke_agent "):
        return False
    calls = model_calls(following.views)
    if len(calls) != 1 or (tokens(calls[0], "output_tokens") or 0) > _REMARK_TOKENS:
        return False
    return is_remark(calls[0], last_call(model_calls(previous.views)), conversation_of)


def _continues(previous: Group, following: Group, agents: set[str]) -> bool:
    """Whether a sibling agent serves the same request. An agent that runs again is a new turn."""
    earlier, later = previous.heads[0], following.heads[0]
    if _identity(earlier) == _identity(later):
        return False
    before, after = _content(previous), _content(following)
    if before.hands_off():
        return True
    if _identity(later) in agents or earlier.span.parent_id != later.span.parent_id:
        return False
    first, second = before.request.text, after.request.text
    if first is None or second is None:
        return first is second
    return first[0].strip() == second[0].strip()


def _content(group: Group) -> Content:
    return Content(Exchange(group.heads, group.views, model_calls(group.views)))
