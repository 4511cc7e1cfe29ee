"""Runs as `inspect` shows them: the fields a judge sees, where each came from, and the spans."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from agentlens_otel.dialects.reader import Reader
from agentlens_otel.model import Run, Span, Step, ToolCall, Trace
from agentlens_otel.terminal import plain
from agentlens_otel.text import as_text, one_line, printable

_LABEL_WIDTH = 10
_MAX_TEXT_CHARS = 1500
_MAX_LINE_CHARS = 200
_MAX_ITEMS = 60
_MAX_INDENT = 24


def run_lines(run: Run, redacted: Run, reader: Reader) -> Iterator[Text]:
    """Content is shown from `redacted`; `run`, as it was read, knows the spans and the origins."""
    origins = {name.removesuffix("_tools"): origin for name, origin in reader.origins(run).items()}
    yield plain(f"run {run.trace_id} / {run.span_id}", "bold")
    yield plain("  " + ", ".join(_facts(redacted)))
    offered = ", ".join(tool.name for tool in redacted.available_tools)
    rows = (
        ("system", [one_line(redacted.system, _MAX_LINE_CHARS)] if redacted.system else []),
        ("history", [one_line(f"{turn.role}: {turn.content}", _MAX_LINE_CHARS) for turn in redacted.history]),
        ("input", _text_lines(redacted.input)),
        ("context", [one_line(passage, _MAX_LINE_CHARS) for passage in redacted.context]),
        ("tools", [_tool_line(call) for call in redacted.tools]),
        ("output", _text_lines(redacted.output)),
        ("timeline", list(_step_lines(redacted.timeline))),
        ("available", [one_line(offered, _MAX_TEXT_CHARS)] if offered else []),
        ("model", _text_lines(redacted.model)),
        ("session_id", _text_lines(redacted.session_id)),
        ("user_id", _text_lines(redacted.user_id)),
        ("errors", [one_line(error, _MAX_LINE_CHARS) for error in redacted.span_errors]),
    )
    for label, lines in rows:
        yield from _row(label, lines)
        if lines and label in origins:
            yield plain(f"  {'':{_LABEL_WIDTH}}  ↳ from {one_line(origins[label], _MAX_LINE_CHARS)}", "dim")
    yield from _row("spans", list(_span_tree(run.spans, reader)))
    for note in _notes(run, reader):
        yield plain(f"  {note}", "yellow")


def prompts_text(run: Run, prompts: Mapping[str, str], reader: Reader) -> str:
    """Unstyled, so that tabs and long lines stay exactly as a judge gets them."""
    sections = [f"--- {name} ---\n{prompt}" for name, prompt in prompts.items()]
    return printable("\n".join([f"run {run.trace_id} / {run.span_id}", *sections, *_notes(run, reader), ""]))


def _notes(run: Run, reader: Reader) -> Iterator[str]:
    """What keeps a judge from seeing the whole run, and the remedy."""
    if run.unjudgeable == "no_content":
        yield f"Nothing to judge: content capture is off. To turn it on, {reader.capture_hint(run)}."
        yield "If your own attributes hold the content, name them under `fields:` in the configuration."
    elif run.paused:
        yield "Nothing to judge: the run stopped on purpose (for approval, a handoff or a client that left)."
    elif run.unjudgeable:
        cause = "the run failed" if run.error else "it ends in a tool call, or the reply was not recorded"
        yield f"Nothing to judge: there is no final answer ({cause})."
    if run.cut:
        yield (
            "An attribute limit cut this run. Raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and "
            "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT in the agent's process."
        )
    if run.incomplete:
        yield "The run's top span is missing: it was filtered out, is in another file, or had not ended."


def runless_line(trace: Trace, reader: Reader) -> Text:
    first = min(trace.spans, key=lambda span: (span.start_ns, -span.end_ns))
    has_gen_ai = any(reader.role(span) for span in trace.spans)
    cause = "no agent, model or tool span" if has_gen_ai else "no GenAI span"
    return plain(f"trace {trace.trace_id} ({one_line(first.name, 60)}) is not a run: {cause}", "dim")


def _facts(run: Run) -> Iterator[str]:
    if run.service:
        yield f"service {run.service}"
    if run.agent:
        yield f"agent {run.agent}"
    if run.steps:
        yield f"{run.steps} model call{'s' * (run.steps > 1)}"
    if run.total_tokens is not None:
        yield f"{run.input_tokens or 0} tokens in and {run.output_tokens or 0} out"
    if run.cost_usd is not None:
        yield f"${run.cost_usd:.6f}"
    yield f"{run.latency_ms or 0:,.0f} ms"


def _row(label: str, lines: Sequence[str]) -> Iterator[Text]:
    shown = [*lines[:_MAX_ITEMS], f"… {len(lines) - _MAX_ITEMS} more"] if len(lines) > _MAX_ITEMS else lines
    for index, line in enumerate(shown):
        yield Text.assemble((f"  {'' if index else label:{_LABEL_WIDTH}}  ", "cyan"), plain(line))


def _text_lines(text: str | None) -> list[str]:
    if text and len(text) > _MAX_TEXT_CHARS:
        text = f"{text[:_MAX_TEXT_CHARS]}… ({len(text) - _MAX_TEXT_CHARS:,} more characters; see --json)"
    return text.splitlines() if text else []


def _tool_line(call: ToolCall) -> str:
    arguments = "" if call.arguments is None else one_line(as_text(call.arguments), _MAX_LINE_CHARS // 2)
    result = "" if call.result is None else f" → {one_line(as_text(call.result), _MAX_LINE_CHARS // 2)}"
    return f"{one_line(call.name, 60)}({arguments}){' FAILED' if call.error else ''}{result}"


def _step_lines(steps: Sequence[Step]) -> Iterator[str]:
    """Each step is indented below the one that holds it. A tool's result is in the row `tools`."""
    depths: dict[str | None, int] = {}
    agent = None
    for step in steps:
        depth = depths[step.span_id] = min(depths.get(step.parent_id, -1) + 1, _MAX_INDENT)
        facts = (
            [f"by {one_line(step.agent, 60)}"] if step.agent and step.agent not in (agent, step.name) else []
        )
        agent = step.agent
        if step.start_ns is not None and step.end_ns is not None:
            facts.append(f"{(step.end_ns - step.start_ns) / 1e6:,.0f} ms")
        facts += ["failed"] * bool(step.error) + ["no span"] * (not step.has_span)
        said = step.output if step.kind == "model" else step.input if step.kind == "retrieval" else None
        words = f": {one_line(as_text(said), _MAX_LINE_CHARS // 2)}" if said else ""
        yield f"{'  ' * depth}{step.kind} {one_line(step.name, 60)} ({', '.join(facts)}){words}"


def _span_tree(spans: Sequence[Span], reader: Reader) -> Iterator[str]:
    """The GenAI spans and what joins them. The others, such as HTTP and database calls, are only counted."""
    by_id = {span.span_id: span for span in spans}
    kept: set[str | None] = set()
    for span in filter(reader.role, spans):
        above: Span | None = span
        while above is not None and above.span_id not in kept:
            kept.add(above.span_id)
            above = by_id.get(above.parent_id or "")
    children: defaultdict[str | None, list[Span]] = defaultdict(list)
    for span in spans:
        if span.span_id in kept:
            children[span.parent_id if span.parent_id in kept else None].append(span)
    pending = [(span, "", "") for span in reversed(children[None])]
    while pending:
        span, lead, indent = pending.pop()
        role = reader.role(span)
        facts = [role.value] if role else []
        facts += [f"{(span.end_ns - span.start_ns) / 1e6:,.0f} ms", *(["failed"] if span.error else [])]
        yield f"{lead}{one_line(span.name, 80)} ({', '.join(facts)})"
        below = children[span.span_id]
        indent = indent[-3 * _MAX_INDENT :]
        for each in reversed(below):
            branch, stem = ("└─ ", "   ") if each is below[-1] else ("├─ ", "│  ")
            pending.append((each, indent + branch, indent + stem))
    if len(kept) < len(spans):
        yield f"and {len(spans) - len(kept)} that are not GenAI work"
