"""What a failed model call means: ask again, wait for the user, or give up on this one run."""

import math
import os
import re
import time
from collections.abc import Iterable, Iterator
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
_NO_QUOTA = re.compile(
    r"insufficient.(quota|credits|balance)|exceeded your current quota|credit balance is too low"
    r"|reached your specified (\w+ )?API usage limits|spend.limit.reached|billing.hard.limit"
    r"|key limit exceeded|budget has been exceeded|spending (limit|cap)"
    r"|billing.not.active|account is not active|have any credits|arrearage",
    re.I,
)
_NO_ACCESS = re.compile(
    r"organization has been (disabled|restricted)|location is not supported|territory not supported"
    r"|(not|n.t) have access to (the )?model|not authorized to perform",
    re.I,
)
# Gemini words its per-minute limit like an empty account.
_PASSING_QUOTA = re.compile(r"per.?minute|retry.?delay|retry in", re.I)
_NO_MODEL = re.compile(
    r"provider not provided|model.not.found|invalid model|not a valid model"
    r"|model\W{1,3}\S+ (was )?(not found|does not exist)|model identifier is invalid"
    r"|has been decommissioned|reached the end of its life|n.t support the model that you provided"
    r"|model not exist|unknown.model\b",
    re.I,
)
_NO_ADDRESS = re.compile(r"api_base is required|requires api_base|or pass api_base", re.I)
_NEEDS_PROFILE = re.compile(r"on-demand throughput", re.I)
_NO_MEMORY = re.compile(r"model requires more system memory", re.I)
_TOO_LONG = re.compile(
    r"context.?(length|window|size|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|maximum (allowed )?(model|prompt|input) length|input token count.{0,30}exceeds"
    r"|input tokens exceed|reduce the length of the messages|max_new_tokens. must be <="
    r"|string_above_max_length|string too long|must have less than \d+ tokens|range of input length"
    r"|exceeded model token limit|prompt token count.{0,30}exceeds",
    re.I,
)
# One request is above the account's limit for a whole minute, so waiting cannot help.
_ABOVE_RATE_LIMIT = re.compile(r"request too large.{0,200}tokens per", re.I)
_FLAGGED = re.compile(
    r"input was flagged|flagged_input|requires moderation|content violates|request blocked:"
    r"|content.(management.)?policy",
    re.I,
)
_PACKAGES = {
    "google": "google-auth",
    "vertexai": "google-cloud-aiplatform",
    "botocore": "boto3",
    "azure": "azure-identity",
}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION = r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h)"
# In this order: Google's field, then the sentences of Google, OpenAI, Groq and Azure.
_WAITS = [
    re.compile(rf"{opening}((?:{_DURATION})+)", re.I)
    for opening in (r"retry.?delay\W{1,8}", r"(?:retry|try again) (?:in|after) ")
]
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
    status, said, kind = _status(error), str(error), type(error).__name__
    missing = [each for each in _causes(error) if isinstance(each, ImportError)]
    if any(str(each) in said for each in missing):
        return JudgeSetupError(f"judge {model}: {_missing_package(missing[-1])}")
    # This comes first because the refusal quotes the run, whose words must decide nothing.
    if status in (400, 403) and _FLAGGED.search(said):
        return CallFailedError(
            f"judge {model}: the provider's content filter refused this run", "bad_request"
        )
    # Further on, a message may quote the request, and a run's text must not stop the judge for all.
    opening = said[:400] if status in (400, 422) else said
    if unusable := _setup_problem(status, opening) if status or isinstance(error, ValueError) else None:
        return JudgeSetupError(f"judge {model}: {unusable}")
    if status and _ABOVE_RATE_LIMIT.search(said):
        message = (
            f"the run is above your account's limit of tokens a minute for {model}; "
            "lower judge.context_tokens or the judge's max_tokens, or have the limit raised"
        )
        return PromptTooLongError(message, "context_window")
    if status == 429:
        return JudgeBusyError(f"judge {model} is rate limited (429)", "rate_limit", _retry_after(error))
    if status in (408, 504) or isinstance(error, TimeoutError):
        return JudgeBusyError(f"judge {model} did not answer within judge.timeout", "timeout")
    if status == 413 or (status and _TOO_LONG.search(f"{kind} {said}")):
        message = f"the run does not fit the context window of {model}; set judge.context_tokens"
        return PromptTooLongError(message, "context_window")
    unanswered = "Connection" in kind and status not in range(400, 500)
    if isinstance(error, ConnectionError) or unanswered or (status and "Connection error" in said):
        return JudgeBusyError(f"judge {model} cannot be reached; is its server up?", "connection")
    if isinstance(status, int) and (status >= 500 or status == 409):
        return JudgeBusyError(
            f"judge {model} has a server error ({status})", "server_error", _retry_after(error)
        )
    message = f"judge {model} failed: {one_line(_without(secrets, said), 400) or kind}"
    return CallFailedError(storable(message), "bad_request" if status else kind)


def classify_decision(error: Exception, model: str, secrets: Iterable[str]) -> Exception:
    """As `classify`, with what only a call to a decision model meets."""
    status, opening = _status(error), str(error)[:400]
    if status == 400 and "Unknown Decisions provider" in opening:
        problem = "this litellm knows no decision models of that provider; upgrade it, or set `api: chat`"
    elif status == 400 and _NO_ADDRESS.search(opening):
        problem = "it has no address; set judge.api_base, or the provider's own variable for it"
    elif status in (404, 405, 501):
        problem = "no such decision model there; check its name and judge.api_base, or set `api: chat`"
    else:
        return classify(error, model, secrets)
    return JudgeSetupError(f"judge {model}: {problem}")


def _causes(error: BaseException) -> Iterator[BaseException]:
    """litellm wraps what went wrong in errors of its own, and loses parts of it on the way."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        seen.append(cause)
        yield cause
        cause = cause.__cause__ or cause.__context__


def _status(error: Exception) -> int | None:
    """litellm reports an answer that it has no rule for as a failed connection, with a status of 500."""
    answered = error.__context__ if type(error).__name__ == "APIConnectionError" else None
    status = getattr(answered, "status_code", None)
    return status if status in range(400, 500) else getattr(error, "status_code", None)


def _missing_package(error: ImportError) -> str:
    if not error.name:
        return f"a package that it needs is missing: {error}"
    module = error.name.partition(".")[0]
    package = _PACKAGES.get(module, module)
    return f"a package that it needs is missing; run: pip install {package}"


def _setup_problem(status: object, said: str) -> str | None:
    if status == 402 or (_NO_QUOTA.search(said) and not _PASSING_QUOTA.search(said)):
        return "the account has no quota or credit left, or has reached its spending limit"
    if status == 429:
        return None
    if _NO_KEY.search(said) and not _BAD_KEY.search(said):
        return "no API key; set the provider's variable (such as OPENAI_API_KEY) or judge.api_key_env"
    if _NO_ACCESS.search(said):
        return "the account may not use this model; check its access and region with the provider"
    if _NEEDS_PROFILE.search(said):
        return (
            "Bedrock serves this model through an inference profile; use its id, such as us.NAME or eu.NAME"
        )
    if _NO_MEMORY.search(said):
        return "the server has too little memory; lower judge.context_tokens or choose a smaller model"
    if status in (401, 403) or _BAD_KEY.search(said):
        return (
            f"the API key was rejected ({status}); check the provider's variable or judge.api_key_env "
            "(with judge.api_base, only the key named there is sent)"
        )
    if status in (404, 410) or _NO_MODEL.search(said):
        return (
            f"no such model; write it as provider/model, such as {SUGGESTED_MODEL}, "
            "and end an OpenAI-compatible judge.api_base with /v1"
        )
    return None


def _retry_after(error: Exception) -> float | None:
    headers: dict[str, str] = {}
    for cause in _causes(error):
        for given in (
            getattr(cause, "litellm_response_headers", None),
            getattr(getattr(cause, "response", None), "headers", None),
        ):
            headers = {name.lower(): value for name, value in (given or {}).items()} | headers
    for name, unit in (("retry-after-ms", 0.001), ("x-ms-retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(number := float(headers.get(name, ""))):
                return max(number * unit, 0)
    with suppress(ValueError):
        return max(parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time(), 0)
    for wording in _WAITS:
        if wait := wording.search(str(error)):
            parts = re.findall(_DURATION, wait[1].lower())
            return sum(float(number) * _SECONDS[unit] for number, unit in parts)
    return None


def _without(secrets: Iterable[str], text: str) -> str:
    from_environment = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    for secret in (*secrets, *from_environment):
        if len(secret) >= 6:
            text = text.replace(secret, "***")
    return _KEY_SHAPED.sub("***", text)
