"""What a failed model call means: ask again, wait for the user, or give up on this one run."""

import math
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from email.utils import parsedate_to_datetime

from agentlens_otel.config import SUGGESTED_MODEL
from agentlens_otel.evaluators.base import JudgeBusyError, JudgeSetupError
from agentlens_otel.text import one_line, storable

_NO_KEY = re.compile(
    r"api.?key.{0,40}(must be set|not set|missing|required)|(missing|no|pass an|set the).{0,30}api.?key"
    r"|missing credentials|unable to locate credentials|default credentials were not found",
    re.I,
)
_BAD_KEY = re.compile(r"api.?key not valid|(invalid|incorrect).{0,3}api.?key|api.?key.invalid", re.I)
_NO_QUOTA = re.compile(r"insufficient.quota|exceeded your current quota|credit balance is too low", re.I)
# Gemini words its per-minute limit like an empty account.
_PASSING_QUOTA = re.compile(r"per.?minute|retry.?delay|retry in", re.I)
_NO_MODEL = re.compile(
    r"provider not provided|model.not.found|invalid model|not a valid model"
    r"|model\W{1,3}\S+ (was )?(not found|does not exist)",
    re.I,
)
_TOO_LONG = re.compile(r"context.?(length|window|size)|prompt is too long|too many (input )?tokens", re.I)
_SECRET_VARIABLE = re.compile("KEY|TOKEN|SECRET|PASSWORD")
_KEY_SHAPED = re.compile(r"\bsk-[\w*.-]{6,}|(?<=Bearer )\S+|(?<=key=)[^&\s]+|(?<=://)[^/\s@]+(?=@)")


class CallFailedError(Exception):
    """This request will never work, though others may."""

    def __init__(self, message: str, error_type: str) -> None:
        super().__init__(message)
        self.error_type = error_type


class PromptTooLongError(CallFailedError):
    """The model's context window is smaller than we took it to be."""


def classify(error: Exception, model: str, secrets: Iterable[str] = ()) -> Exception:
    """Busy and set-up errors get logged, so they never quote the provider, who may echo a key or content."""
    if isinstance(error, JudgeBusyError | JudgeSetupError | CallFailedError):
        return error
    status, said, kind = getattr(error, "status_code", None), str(error), type(error).__name__
    # Further on, a message may quote the request, and a run's text must not stop the judge for all.
    opening = said[:400] if status in (400, 422) else said
    unusable = _setup_problem(status, opening) if status or isinstance(error, ValueError) else None
    if unusable or isinstance(error, ImportError):
        return JudgeSetupError(f"judge {model}: {unusable or f'a package that it needs is missing: {said}'}")
    if status == 429:
        return JudgeBusyError(f"judge {model} is rate limited (429)", "rate_limit", _retry_after(error))
    if status in (408, 504) or isinstance(error, TimeoutError):
        return JudgeBusyError(f"judge {model} did not answer within judge.timeout", "timeout")
    if status == 413 or (status and _TOO_LONG.search(f"{kind} {said}")):
        message = f"the run does not fit the context window of {model}; set judge.context_tokens"
        return PromptTooLongError(message, "context_window")
    if isinstance(error, ConnectionError) or "Connection" in kind or (status and "Connection error" in said):
        return JudgeBusyError(f"judge {model} cannot be reached; is its server up?", "connection")
    if isinstance(status, int) and (status >= 500 or status == 409):
        return JudgeBusyError(
            f"judge {model} has a server error ({status})", "server_error", _retry_after(error)
        )
    message = f"judge {model} failed: {one_line(_without(secrets, said), 400) or kind}"
    return CallFailedError(storable(message), "bad_request" if status else kind)


def _setup_problem(status: object, said: str) -> str | None:
    if status == 402 or (_NO_QUOTA.search(said) and not _PASSING_QUOTA.search(said)):
        return "the account has no quota or credit left"
    if status == 429:
        return None
    if _NO_KEY.search(said):
        return "no API key; set the provider's variable (such as OPENAI_API_KEY) or judge.api_key_env"
    if status in (401, 403) or _BAD_KEY.search(said):
        return (
            f"the API key was rejected ({status}); check the provider's variable or judge.api_key_env "
            "(with judge.api_base, only the key named there is sent)"
        )
    if status == 404 or _NO_MODEL.search(said):
        return (
            f"no such model; write it as provider/model, such as {SUGGESTED_MODEL}, "
            "and end an OpenAI-compatible judge.api_base with /v1"
        )
    return None


def _retry_after(error: Exception) -> float | None:
    response = getattr(error, "response", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", None) or {}
    given = next((value for name, value in headers.items() if name.lower() == "retry-after"), "")
    with suppress(ValueError):
        return max(float(given), 0) if math.isfinite(float(given)) else None
    with suppress(ValueError):
        return max(parsedate_to_datetime(given).timestamp() - time.time(), 0)
    return None


def _without(secrets: Iterable[str], text: str) -> str:
    from_environment = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    for secret in (*secrets, *from_environment):
        if len(secret) >= 6:
            text = text.replace(secret, "***")
    return _KEY_SHAPED.sub("***", text)
