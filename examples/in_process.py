"""Judge a real OpenAI client's calls inside its own process, and print the evaluation spans.

Needs `openai` and `openinference-instrumentation-openai`, $OPENAI_API_KEY, and a judge model in
$AGENTLENS_JUDGE_MODEL, such as openai/gpt-6-luna.
"""

from openai import OpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter

from agentlens_otel import JudgeSpanProcessor, LLMRubric

provider = TracerProvider()
provider.add_span_processor(
    JudgeSpanProcessor([LLMRubric("Says how to return the item")], exporter=ConsoleSpanExporter())
)
OpenAIInstrumentor().instrument(tracer_provider=provider)

OpenAI().chat.completions.create(
    model="gpt-6-luna",
    messages=[
        {"role": "system", "content": "You support a shop. Returns are free by post within 30 days."},
        {"role": "user", "content": "How do I send a lamp back?"},
    ],
)

# A server never needs this. A script does, or it would exit with the run still queued.
provider.force_flush()
