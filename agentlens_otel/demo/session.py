"""Running the shop agent against a real receiver, and showing what came of it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from rich.text import Text

from agentlens_otel.config import (
    SUGGESTED_MODEL,
    AssemblySettings,
    Config,
    ExportSettings,
    ProblemSettings,
    SamplingSettings,
)
from agentlens_otel.demo.evaluators import remembers_order
from agentlens_otel.demo.history import NEW_RELEASE, OLD_RELEASE, Batch, history
from agentlens_otel.demo.scripted_model import scripted_model
from agentlens_otel.demo.shop import SCRIPTS, ShopAgent
from agentlens_otel.evaluators import LLMPassFail
from agentlens_otel.evaluators.building import default_checks, default_judges
from agentlens_otel.model import EvalResult, Run
from agentlens_otel.reading import StoreReader
from agentlens_otel.serving.access import Address, Token
from agentlens_otel.serving.server import Server, serving
from agentlens_otel.store.connect import connect
from agentlens_otel.store.inbox import has_runs
from agentlens_otel.store.windows import HOUR
from agentlens_otel.terminal import console, outcome_text, plain, print_table, say
from agentlens_otel.text import one_line

_SETTLE_SECONDS = 0.05
_ASSEMBLY_SECONDS = 30
_JUDGING_SECONDS = 600


class Demo:
    """Sends the shop's runs to a receiver of its own, and waits for all that follows from them.

    With no model and no evaluators given, a script stands in for the model. That costs nothing, so an
    empty store then gets the shop's last six hours too, for which the receiver's clock is set back.
    """

    server: Server

    def __init__(self, config: Config) -> None:
        self._config = config
        self.is_scripted = config.evaluators is None and not config.judge.resolve_model()
        self._batches = [Batch(0, NEW_RELEASE, list(SCRIPTS))]
        self._seconds_back = 0.0
        self._last_batch_at = 0.0

    def _now(self) -> float:
        return time.time() - self._seconds_back

    @contextmanager
    def serving(self, http: Address, *, keep_store: bool) -> Iterator[Server]:
        """Invented runs must reach neither a real backend nor, unless asked, a real store."""
        with TemporaryDirectory(prefix="agentlens-demo-") as folder:
            changes = {
                "sampling": SamplingSettings(rate=1),
                "assembly": AssemblySettings(settle=_SETTLE_SECONDS, conversation_idle=10),
                "export": ExportSettings(),
                "store": self._config.store if keep_store else str(Path(folder) / "demo.db"),
                "notify": [],
                "spool": None,
                "tls": Config().tls,
            }
            config = self._config.model_copy(update=changes | self._judging())
            with closing(connect(config.store)) as db:
                if self.is_scripted and not has_runs(db):
                    self._batches[:0] = history()
            self._seconds_back = self._batches[0].hours_ago * HOUR
            with serving(config, Address("127.0.0.1", 0), http, export=False, clock=self._now) as self.server:
                yield self.server

    def _judging(self) -> dict[str, Any]:
        if self._config.evaluators is not None:
            return {}
        if not self.is_scripted:
            return {"evaluators": [*default_checks(), *default_judges(), remembers_order]}
        model = scripted_model()
        judge = LLMPassFail(
            "Answers the question, and all that it says is true", name="truthful", client=model
        )
        return {
            "evaluators": [*default_checks(), judge, remembers_order],
            "problems": self._config.problems and ProblemSettings(client=model),
        }

    def run(self) -> None:
        for batch in self._batches:
            self._seconds_back = batch.hours_ago * HOUR
            self._last_batch_at = self._now()
            self._send(batch)
            self._wait_for_runs()
            self._wait_for_jobs()
        # Each round of upkeep queues the next call that names or sorts problems.
        receiver, deadline = self.server.receiver, time.monotonic() + _ASSEMBLY_SECONDS
        while self.is_scripted and receiver.pipeline.catch_up(deadline):
            self._wait_for_jobs()
            if not receiver.pipeline.has_problems_to_sort():
                return

    def _send(self, batch: Batch) -> None:
        resource = Resource({"service.name": "shop-support", "service.version": batch.release})
        provider = TracerProvider(ALWAYS_ON, resource)
        headers = {"authorization": f"Bearer {Token().secret}".strip()}
        exporter = OTLPSpanExporter(str(self.server.grpc), True, headers=headers)
        provider.add_span_processor(BatchSpanProcessor(exporter))
        agent = ShopAgent(provider.get_tracer("shop"), self._now() - 60)
        for script in batch.scripts:
            agent.run(script)
        provider.shutdown()

    def _wait_for_runs(self) -> None:
        receiver, deadline = self.server.receiver, time.monotonic() + _ASSEMBLY_SECONDS
        while receiver.spool.open_traces() and time.monotonic() < deadline:
            receiver.pipeline.wait_for_result(0.02)
        # A flush knows of a turn only a moment after its trace has left the spool.
        receiver.catch_up(deadline)
        receiver.pipeline.flush_conversations()

    def _wait_for_jobs(self) -> None:
        receiver, deadline = self.server.receiver, time.monotonic() + _JUDGING_SECONDS
        pipeline = receiver.pipeline
        with console(stderr=True).status("Judging") as status:
            while (pending := receiver.store.jobs.pending()) and time.monotonic() < deadline:
                if pipeline.is_stuck or pipeline.is_unreachable:
                    return
                status.update(f"Judging: {pending} verdicts to go")
                pipeline.wait_for_result(0.05)

    def show(self) -> None:
        self._show_latest_runs()
        store = self.server.receiver.store
        if len(self._batches) > 1:
            earlier = sum(len(batch.scripts) for batch in self._batches[:-1])
            say(f"\nWith {earlier} runs of the six hours before, the commonest problems are:", "bold")
            reader = StoreReader(store.db)
            _show_problems(reader)
            changes = reader.changes.between(OLD_RELEASE, NEW_RELEASE)
            say(f"\n{changes.title}:", "bold")
            say("\n".join(each.headline for each in changes.findings) or changes.summary)
        if pending := store.jobs.pending():
            say(f"{pending} judge verdicts are missing, as the judge model gave no answer.", "yellow")
        elif self.is_scripted:
            say(
                "\nNo model was called: a script that knows only this shop's mistakes played the judge "
                "`truthful`, and named its problems. For real judges: "
                f"agentlens-otel demo --judge {SUGGESTED_MODEL} (or, locally, --judge ollama_chat/llama3.2)"
            )

    def _show_latest_runs(self) -> None:
        results = self.server.receiver.store.results
        newest = results.newest(since=self._last_batch_at, limit=None)
        keys = dict.fromkeys((each.trace_id or "", each.span_id or "") for each in newest)
        runs = [(stored.run, results.of_run(key)) for key in keys if (stored := results.run(key))]
        runs.sort(key=lambda pair: pair[0].start_ns or 0)
        print_table(["request", "outcome", "why"], [_row(run, verdicts) for run, verdicts in runs])
        failures = [{each.scope for each in verdicts if each.passed is False} for _, verdicts in runs]
        failed, wholes = (sum(scope in each for each in failures) for scope in ("run", "conversation"))
        also = f", and {wholes} conversation{'s' * (wholes > 1)} as a whole" if wholes else ""
        names = ", ".join(each.name for each in self.server.receiver.pipeline.evaluators)
        say(f"\n{failed} of {len(runs)} runs failed{also}. Evaluators: {names}.", "bold")


def _show_problems(reader: StoreReader) -> None:
    rows = [
        [each.problem.name, f"{each.rate.estimate:.0%} of {each.version.scope}s", each.problem.first_release]
        for each in reader.problems.list(examples=0)
        if each.rate and each.count > 1
    ]
    print_table(["problem", "share", "first in release"], rows)


def _row(run: Run, results: Sequence[EvalResult]) -> list[Text]:
    problems = [each for outcome in ("fail", "error") for each in results if each.outcome == outcome]
    why = "\n".join(
        f"{each.evaluator}{' (the whole conversation)' * (each.scope == 'conversation')}: "
        + one_line(each.reason or "", 220)
        for each in problems
    )
    return [plain(run.input), outcome_text(problems[0].outcome if problems else "pass"), plain(why)]
