"""The built-in dialects, one file each."""

from agentlens_otel.dialects.conventions import (
    gen_ai,
    genkit,
    google_adk,
    haystack,
    langfuse,
    langsmith,
    livekit,
    mastra,
    mlflow,
    openinference,
    openllmetry,
    spring_ai,
    vercel,
)

# The particular before the general: several also write `gen_ai.*` attributes, with a meaning of their own.
BUILT_IN = tuple(
    module.DIALECT
    for module in (
        *(langsmith, langfuse, mlflow, haystack, openinference, vercel, google_adk),
        *(genkit, livekit, mastra, spring_ai, openllmetry, gen_ai),
    )
)
