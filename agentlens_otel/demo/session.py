"""Running the shop agent against a real receiver, and showing what came of it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from rich.text import Text

from agentlens_otel.config import SUGGESTED_MODEL, AssemblySettings, Config, ExportSettings, SamplingSettings
from agentlens_otel.demo.evaluators import remembers_order
from agentlens_otel.demo.shop import SCRIPTS, ShopAgent
from agentlens_otel.evaluators.base import Evaluator
from agentlens_otel.evaluators.building import default_checks, default_judges
from agentlens_otel.model import EvalResult, Run
from agentlens_otel.serving.access import Address, Token
from agentlens_otel.serving.server import Server, serving
from agentlens_otel.terminal import console, outcome_text, plain, print_table, say
from agentlens_otel.text import one_line

_ASSEMBLY_SECONDS = 30
_JUDGING_SECONDS = 600


@contextmanager
def demo_server(config: Config, http: Address, *, keep_store: bool) -> Iterator[Server]:
    """Invented runs must reach neither a real backend nor, unless asked, a real store."""
    with TemporaryDirectory(prefix="agentlens-demo-") as folder:
        changes = {
            "sampling": SamplingSettings(rate=1),
            "assembly": AssemblySettings(settle=0.2, conversation_idle=10),
            "evaluators": _evaluators(config) if config.evaluators is None else config.evaluators,
            "export": ExportSettings(),
            "store": config.store if keep_store else str(Path(folder) / "demo.db"),
            "spool": None,
            "tls": Config().tls,
        }
        with serving(
            config.model_copy(update=changes), Address("127.0.0.1", 0), http, export=False
        ) as server:
            yield server


def _evaluators(config: Config) -> list[Evaluator]:
    return [*default_checks(), *(default_judges() if config.judge.resolve_model() else ()), remembers_order]


def send_runs(server: Server) -> None:
    resource = Resource({"service.name": "shop-support", "service.version": "1.4.0"})
    provider = TracerProvider(ALWAYS_ON, resource)
    headers = {"authorization": f"Bearer {Token().secret}".strip()}
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(str(server.grpc), True, headers=headers)))
    agent = ShopAgent(provider.get_tracer("shop"))
    for script in SCRIPTS:
        agent.run(script)
    provider.shutdown()


def wait_for_verdicts(server: Server) -> None:
    receiver, start = server.receiver, time.monotonic()
    pipeline = receiver.pipeline
    while receiver.spool.open_traces() and time.monotonic() < start + _ASSEMBLY_SECONDS:
        pipeline.wait_for_result(0.05)
    pipeline.flush_conversations()
    with console(stderr=True).status("Judging") as status:
        while (pending := receiver.store.jobs.pending()) and time.monotonic() < start + _JUDGING_SECONDS:
            if pipeline.is_stuck or pipeline.is_unreachable:
                return
            status.update(f"Judging: {pending} verdicts to go")
            pipeline.wait_for_result(0.25)


def show(server: Server, since: float) -> None:
    results = server.receiver.store.results
    keys = dict.fromkeys(
        (each.trace_id or "", each.span_id or "") for each in results.newest(since=since, limit=None)
    )
    runs = [(stored.run, results.of_run(key)) for key in keys if (stored := results.run(key))]
    runs.sort(key=lambda pair: pair[0].start_ns or 0)
    print_table(["request", "outcome", "why"], [_row(run, verdicts) for run, verdicts in runs])
    failures = [{each.scope for each in verdicts if each.passed is False} for _, verdicts in runs]
    failed, wholes = (sum(scope in each for each in failures) for scope in ("run", "conversation"))
    also = f", and {wholes} conversation{'s' * (wholes > 1)} as a whole" if wholes else ""
    evaluators = server.receiver.pipeline.evaluators
    say(
        f"\n{failed} of {len(runs)} runs failed{also}. Evaluators: "
        f"{', '.join(each.name for each in evaluators)}.",
        "bold",
    )
    if pending := server.receiver.store.jobs.pending():
        say(f"{pending} judge verdicts are missing, as the judge model gave no answer.", "yellow")
    elif not server.receiver.pipeline.config.judge.resolve_model():
        say(
            "No model was called: only free checks and the shop's own function ran, and two wrong "
            "answers get past them. To turn judges on: "
            f"agentlens-otel demo --judge {SUGGESTED_MODEL} (or, locally, --judge ollama_chat/llama3.2)"
        )


def _row(run: Run, results: Sequence[EvalResult]) -> list[Text]:
    problems = [each for outcome in ("fail", "error") for each in results if each.outcome == outcome]
    why = "\n".join(
        f"{each.evaluator}{' (the whole conversation)' * (each.scope == 'conversation')}: "
        + one_line(each.reason or "", 220)
        for each in problems
    )
    return [plain(run.input), outcome_text(problems[0].outcome if problems else "pass"), plain(why)]
