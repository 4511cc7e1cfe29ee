"""Print verdicts from a script that has no tracing backend. Needs the same as in_process.py."""

from openai import OpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor

from agentlens_otel import watch

OpenAIInstrumentor().instrument()

with watch("Answers in one sentence") as results:
    question = {"role": "user", "content": "Can a wool blanket go in the washing machine?"}
    OpenAI().chat.completions.create(model="gpt-6-luna", messages=[question])

print(f"{sum(result.passed is True for result in results)} of {len(results)} passed")
