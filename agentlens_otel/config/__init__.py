"""The configuration file, `agentlens.yaml`. docs/configuration.md describes each key."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from agentlens_otel.config.conditions import When
from agentlens_otel.config.notify import Destinations
from agentlens_otel.config.settings import Section, validate
from agentlens_otel.config.yaml_file import read_yaml

DEFAULT_CONFIG = "agentlens.yaml"
DEFAULT_STORE = ".agentlens/agentlens.db"
# The judge model that messages and pages recommend. A test holds the manual to it.
SUGGESTED_MODEL = "openai/gpt-6-luna"
# A dimension becomes a metric label, so it must not displace one of ours.
_RESERVED_LABELS = {"service", "agent", "evaluator", "version", "judge_model", "outcome", "criterion", "le"}
_RESERVED_LABELS |= {"job", "instance"}  # Prometheus adds these


def _http_url(url: str) -> str:
    if not re.match(r"https?://[^/\s]", url):
        raise ValueError("must start with http:// or https://")
    return url.rstrip("/")


def _pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _one_or_more(given: Any) -> Any:
    return [given] if isinstance(given, str | Mapping) else given


Share = Annotated[float, Field(ge=0, le=1)]
_TrueMeansDefaults = BeforeValidator(lambda given: {} if given is True else given)
Api = Literal["chat", "decisions"]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
Names = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class Price(Section):
    """USD a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat


class JudgeSettings(Section):
    model: str | None = None
    # Where litellm's list leaves a doubt.
    api: Api = "chat"
    api_base: HttpUrl | None = None
    api_key_env: str | None = None
    params: dict[str, Any] = Field(default_factory=dict, repr=False)
    price: Price | None = None
    context_tokens: PositiveInt | None = None
    concurrency: PositiveInt = 16
    timeout: PositiveFloat = 60
    max_age: PositiveFloat = 86400
    preload: bool = False

    def resolve_model(self) -> str | None:
        return self.model or os.getenv("AGENTLENS_JUDGE_MODEL") or os.getenv("AGENTLENS_MODEL") or None


class Rule(Section):
    when: When
    rate: Share


class SamplingSettings(Section):
    rate: Share | None = None
    per_minute: PositiveFloat = 10
    rules: list[Rule] = Field(default_factory=list)
    budget_usd_per_day: NonNegativeFloat | None = None
    min_rate: Share = 0
    salt: str = "agentlens"
    allows_own_rates: ClassVar[bool] = True

    @model_validator(mode="after")
    def _one_way_to_sample(self) -> Self:
        if {"rate", "per_minute"} <= self.model_fields_set:
            raise ValueError("set rate or per_minute, not both")
        return self


class OneRate(SamplingSettings):
    """For a caller that wants every judge to get the same runs, whatever `rate` the judge has."""

    allows_own_rates: ClassVar[bool] = False


class AssemblySettings(Section):
    settle: NonNegativeFloat = 10
    gap_timeout: NonNegativeFloat = 60
    orphan_timeout: NonNegativeFloat = 900
    conversation_idle: NonNegativeFloat = 900


class TlsSettings(Section):
    """PEM files. `ca` verifies the other side: the backend for export, the clients for a listener."""

    cert: Path | None = None
    key: Path | None = None
    ca: Path | None = None

    @model_validator(mode="after")
    def _files_are_usable(self) -> Self:
        if (self.cert is None) != (self.key is None):
            raise ValueError("cert and key go together")
        for path in (self.cert, self.key, self.ca):
            if path and not path.is_file():
                raise ValueError(f"no such file: {path}")
        if self.cert or self.ca:
            import ssl

            try:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                if self.ca:
                    context.load_verify_locations(self.ca)
                if self.cert:
                    # Without a password, OpenSSL would stop and ask for one.
                    context.load_cert_chain(self.cert, self.key, password="")
            except OSError:
                raise ValueError(
                    "cert, key and ca must be PEM files, and the key must be the cert's, with no password"
                ) from None
        return self


class ScoreSettings(Section):
    """A backend that gets verdicts as scores of its own. `backend` names a module of `emit.backends`."""

    backend: Literal["phoenix", "langfuse"]
    endpoint: HttpUrl = Field(repr=False)
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    tls: TlsSettings = Field(default_factory=TlsSettings)


class ExportSettings(Section):
    endpoint: HttpUrl | None = None
    protocol: Literal["http/protobuf", "grpc"] | None = None
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    tls: TlsSettings = Field(default_factory=TlsSettings)
    forward: bool = False
    hold: NonNegativeFloat = 30
    explanations: bool = True
    metrics_interval: PositiveFloat = 10
    # None means all that OTEL_TRACES_EXPORTER and its kin leave on.
    signals: Annotated[list[Literal["traces", "logs", "metrics"]], BeforeValidator(_one_or_more)] | None = (
        None
    )
    scores: Annotated[list[ScoreSettings], BeforeValidator(_one_or_more)] = Field(default_factory=list)

    @model_validator(mode="after")
    def _forwarding_has_traces(self) -> Self:
        if self.forward and self.signals is not None and "traces" not in self.signals:
            raise ValueError("forward needs traces among the signals, or the spans would go nowhere")
        return self


class FieldSettings(Section):
    """The attributes that hold a run's content in home-made spans."""

    input: Names = Field(default_factory=list)
    output: Names = Field(default_factory=list)
    context: Names = Field(default_factory=list)
    session_id: Names = Field(default_factory=list)
    user_id: Names = Field(default_factory=list)


class RedactSettings(Section):
    presets: list[Literal["email", "phone", "card", "api_key"]] = Field(default_factory=list)
    patterns: list[Annotated[str, AfterValidator(_pattern)]] = Field(default_factory=list)


class ReviewSettings(Section):
    spot_check: Share = 0.05
    per_day: PositiveInt = 50


class AlarmSettings(Section):
    """`floor` is one pass rate for all judges, or one for each evaluator name. Otherwise it is learnt."""

    floor: Annotated[float, Field(gt=0, lt=1)] | dict[str, Annotated[float, Field(gt=0, lt=1)]] | None = None
    horizon: PositiveInt | None = None
    checks: bool = True


class ProblemSettings(Section):
    """Who names and sorts judges' failures, if not `judge.model`."""

    model: str | None = None
    # From Python only: what to ask in place of litellm, as a judge's `client` is.
    client: Any = Field(default=None, exclude=True, repr=False)

    @model_validator(mode="after")
    def _client_can_be_asked(self) -> Self:
        if not (self.client is None or hasattr(self.client, "complete") or hasattr(self.client, "acomplete")):
            raise ValueError("client must be a Python object with a method `complete`; in a file, set model")
        return self


class ExplainSettings(Section):
    """The chat model that explains decision models' failures, if not `judge.model`."""

    model: str | None = None


class RetentionSettings(Section):
    days: PositiveFloat = 30
    max_mb: PositiveFloat = 10_000


class LimitSettings(Section):
    request_mb: PositiveFloat = 64
    trace_spans: PositiveInt = 20_000
    trace_mb: PositiveFloat = 64
    open_traces: PositiveInt = 500_000
    spool_mb: PositiveFloat = 4_000
    outbox_mb: PositiveFloat = 1_000
    pending_jobs: PositiveInt = 200_000
    label_values: PositiveInt = 100
    conversation_turns: PositiveInt = 200
    conversations_mb: PositiveFloat = 2_000
    check_timeout: PositiveFloat = 10


class UiSettings(Section):
    trace_url: HttpUrl | None = None
    # Where people reach the pages, for links in notifications.
    public_url: HttpUrl | None = None
    # Names by which a proxy reaches pages that listen on loopback.
    hosts: Names = Field(default_factory=list)


class Config(Section):
    judge: JudgeSettings = Field(default_factory=JudgeSettings)
    # Specs as written; `evaluators.build_evaluators` checks them. None means the default set.
    evaluators: list[Any] | None = None
    imports: Names = Field(default_factory=list)
    blame: bool = True
    explain: Annotated[ExplainSettings | Literal[False], _TrueMeansDefaults] = False
    problems: Annotated[ProblemSettings | Literal[False], _TrueMeansDefaults] = Field(
        default_factory=ProblemSettings
    )
    sampling: SamplingSettings = Field(default_factory=SamplingSettings)
    assembly: AssemblySettings = Field(default_factory=AssemblySettings)
    dimensions: dict[str, str] = Field(
        default={"release": "service.version", "environment": "deployment.environment.name"}
    )
    export: ExportSettings = Field(default_factory=ExportSettings)
    fields: FieldSettings = Field(default_factory=FieldSettings)
    redact: RedactSettings = Field(default_factory=RedactSettings)
    review: ReviewSettings = Field(default_factory=ReviewSettings)
    alarm: AlarmSettings = Field(default_factory=AlarmSettings)
    notify: Destinations = Field(default_factory=list)
    retention: RetentionSettings = Field(default_factory=RetentionSettings)
    limits: LimitSettings = Field(default_factory=LimitSettings)
    tls: TlsSettings = Field(default_factory=TlsSettings)
    ui: UiSettings = Field(default_factory=UiSettings)
    store: str = Field(default=DEFAULT_STORE, min_length=1, repr=False)
    spool: str | None = None

    @field_validator("dimensions")
    @classmethod
    def _dimensions_are_label_names(cls, dimensions: dict[str, str]) -> dict[str, str]:
        for name in dimensions:
            if name in _RESERVED_LABELS or not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_]*", name):
                raise ValueError(
                    f"{name!r} cannot be a metric label: use letters, digits and _, "
                    f"and none of {', '.join(sorted(_RESERVED_LABELS))}"
                )
        return dimensions


class _SuiteDefaults(Section):
    evaluators: list[Any] | None = None
    tags: Names = Field(default_factory=list)


def parse_config(document: Any, source: str = "configuration") -> Config:
    document = {} if document is None else document
    if isinstance(document, Mapping) and "defaults" in document:
        document = dict(document)
        defaults = validate(_SuiteDefaults, document.pop("defaults") or {}, f"{source}: defaults")
        own = document.get("evaluators") or []
        if defaults.evaluators is not None and isinstance(own, list):
            document["evaluators"] = defaults.evaluators + own
    return validate(Config, document, source)


def config_path(path: str | os.PathLike[str] | None = None) -> Path:
    return Path(path or os.getenv("AGENTLENS_CONFIG") or DEFAULT_CONFIG)


def load_config(path: str | os.PathLike[str] | None = None) -> Config:
    """Read `path`, else $AGENTLENS_CONFIG, else ./agentlens.yaml if it exists, else the defaults."""
    path = path or os.getenv("AGENTLENS_CONFIG")
    if not path and not Path(DEFAULT_CONFIG).exists():
        return Config()
    file = config_path(path)
    return parse_config(read_yaml(file), str(file))
