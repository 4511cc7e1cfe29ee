"""`watch`: verdicts for a script or notebook that has no tracing backend."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from agentlens_otel.config import OneRate
from agentlens_otel.evaluators import LLMRubric
from agentlens_otel.evaluators.base import Evaluator
from agentlens_otel.model import EvalResult
from agentlens_otel.otlp.tracing import global_logger_provider, sdk_provider
from agentlens_otel.processor.log_processor import JudgeLogProcessor
from agentlens_otel.processor.processor import ConfigSource, JudgeSpanProcessor, read_config
from agentlens_otel.store.turns import current_results
from agentlens_otel.terminal import outcome_text, print_table, say
from agentlens_otel.text import one_line


@contextmanager
def watch(
    *evaluators: str | Evaluator | Sequence[str | Evaluator],
    model: str | None = None,
    config: ConfigSource | None = None,
    timeout: float = 120,
) -> Iterator[list[EvalResult]]:
    """Judge every run inside the block, wait up to `timeout` seconds at its end, and print the verdicts.

    A string is the criteria of an `LLMRubric`; with no evaluators, those of the configuration apply.
    The list that the block is given holds the results once it has ended.
    """
    flat = [one for each in evaluators for one in ([each] if isinstance(each, str | Evaluator) else each)]
    settings = read_config(config)
    settings = settings.model_copy(
        update={
            "blame": False,
            "explain": False,
            "problems": False,
            "sampling": OneRate(rate=1),
            "judge": settings.judge.model_copy(update={"model": model or settings.judge.model}),
        }
    )
    provider = sdk_provider()
    chosen = [LLMRubric(each) if isinstance(each, str) else each for each in flat]
    processor = JudgeSpanProcessor(chosen or None, config=settings)
    # A provider cannot give a processor back; once shut down, it does nothing.
    provider.add_span_processor(processor)
    if logs := global_logger_provider():
        logs.add_log_record_processor(JudgeLogProcessor(processor))
    results: list[EvalResult] = []
    interrupted = False
    try:
        yield results
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        if not interrupted:
            processor.force_flush(int(timeout * 1000))
        processor.shutdown()
        _report(processor, results)


def _report(processor: JudgeSpanProcessor, results: list[EvalResult]) -> None:
    engine, rows = processor._engine, []
    for key in dict.fromkeys(engine.kept) if engine else ():
        assert engine is not None
        stored = engine.store.results.run(key)
        request = one_line(stored.run.input or "(no request recorded)", 60) if stored else ""
        for result in current_results(engine.store.db, key):
            results.append(result)
            score = None if result.score is None else f"{result.score:.2f}"
            rows.append([request, result.evaluator, outcome_text(result.outcome), score, result.reason])
            request = ""
    if rows:
        print_table(["request", "evaluator", "outcome", "score", "reason"], rows)
    elif engine and not engine.kept:
        say("No agent run ended inside watch(). Is the agent instrumented with OpenTelemetry?")
    else:
        say("No verdict yet: the runs stay queued in the store.")
