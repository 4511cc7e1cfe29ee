"""Where each signal is exported to: by the `export` settings, else by OTEL_EXPORTER_OTLP_*."""

import base64
import ipaddress
import logging
import os
import re
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from agentlens_otel.config import ExportSettings, ScoreSettings, TlsSettings
from agentlens_otel.emit.senders import TIMEOUT_SECONDS
from agentlens_otel.errors import InputError
from agentlens_otel.store.outbox import SIGNALS, Signal

log = logging.getLogger("agentlens_otel")
# The standard gives the timeout in milliseconds, but Python's exporters have long read it as seconds.
_LONGEST_TIMEOUT_IN_SECONDS = 120


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Where one kind of request goes, with the transport, headers and TLS settings to use."""

    url: str = field(repr=False)
    grpc: bool
    headers: Mapping[str, str] = field(repr=False)
    tls: TlsSettings
    # Seconds for the whole of a request.
    timeout: float = TIMEOUT_SECONDS
    # None leaves the choice to the sender.
    compression: str | None = None

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        default = 443 if parts.scheme == "https" else 4317 if self.grpc else 80
        return parts.hostname or "", parts.port or default

    def __str__(self) -> str:
        """Without the path, query or user, which may hold a secret."""
        host, port = self.address
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _variable(signal: Signal, name: str) -> str:
    return (
        os.getenv(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}")
        or os.getenv(f"OTEL_EXPORTER_OTLP_{name}")
        or ""
    )


def signals_on(settings: ExportSettings) -> set[Signal]:
    """`export.signals` overrules the variables. So does forwarding, for which a host turns its own
    export off.
    """
    if settings.signals is not None:
        return set(settings.signals)
    off = {
        each for each in SIGNALS if os.getenv(f"OTEL_{each.upper()}_EXPORTER", "").strip().lower() == "none"
    }
    return {each for each in SIGNALS if each not in off or (each == "traces" and settings.forward)}


def resolve_endpoints(settings: ExportSettings) -> dict[Signal, Endpoint]:
    """Also those of signals that are off."""
    found = {}
    for signal in SIGNALS:
        if endpoint := _resolve(settings, signal):
            _require_url(endpoint, "the export endpoint is not a URL such as http://127.0.0.1:14318")
            endpoint = replace(endpoint, timeout=_timeout(signal), compression=_compression(signal))
            found[signal] = _with_login_as_header(endpoint)
    return found


def score_endpoint(settings: ScoreSettings, authorization: str | None) -> Endpoint:
    """A login in the URL or the headers comes before `authorization`."""
    source = f"export.scores ({settings.backend})"
    endpoint = Endpoint(settings.endpoint, False, _configured_headers(settings.headers, source), settings.tls)
    _require_url(endpoint, f"{source}: the endpoint is not a URL such as http://127.0.0.1:6006")
    endpoint = _with_login_as_header(endpoint)
    default = _checked([("authorization", authorization)], f"{source}, in its key") if authorization else {}
    return replace(endpoint, headers=default | dict(endpoint.headers))


def _require_url(endpoint: Endpoint, otherwise: str) -> None:
    with suppress(ValueError):
        if endpoint.address[0]:
            return
    raise InputError(otherwise)


def _timeout(signal: Signal) -> float:
    if not (given := _variable(signal, "TIMEOUT").strip()):
        return TIMEOUT_SECONDS
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", given) or not (number := float(given)):
        _ignore("TIMEOUT", "a number above 0")
        return TIMEOUT_SECONDS
    return number if number <= _LONGEST_TIMEOUT_IN_SECONDS else number / 1000


def _compression(signal: Signal) -> str | None:
    given = _variable(signal, "COMPRESSION").strip().lower()
    if given in ("", "gzip", "deflate", "none"):
        return given or None
    _ignore("COMPRESSION", "gzip, deflate or none")
    return None


@cache
def _ignore(name: str, expected: str) -> None:
    """Said once. The variable may be meant for the host's own exporter, so it stops nothing."""
    log.warning("agentlens-otel: OTEL_EXPORTER_OTLP_%s is ignored, because it is not %s", name, expected)


def basic_login(name: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{name}:{password}".encode()).decode()


def _with_login_as_header(endpoint: Endpoint) -> Endpoint:
    parts = urlsplit(endpoint.url)
    if parts.username is None:
        return endpoint
    login = basic_login(unquote(parts.username), unquote(parts.password or ""))
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return replace(endpoint, url=url, headers={"authorization": login, **endpoint.headers})


def _checked(headers: Iterable[tuple[str, str]], source: str) -> dict[str, str]:
    """No message quotes a header: in a mistyped one, the name may hold the secret."""
    checked = {name.strip().lower(): value.strip() for name, value in headers}
    if not all(re.fullmatch(r"[a-z0-9_.-]+", name) for name in checked):
        raise InputError(f"{source}: a header's name may hold only letters, digits, -, _ and .")
    if not all(value.isprintable() and value.isascii() for value in checked.values()):
        raise InputError(f"{source}: a value holds a line break or a character outside ASCII")
    return checked


def _configured_headers(headers: Mapping[str, str], source: str) -> dict[str, str]:
    for variable in re.findall(r"\$\{(\w+)\}", " ".join(headers.values())):
        if variable not in os.environ:
            raise InputError(f"{source}: ${variable} is not set")
    expanded = ((name, os.path.expandvars(value)) for name, value in headers.items())
    return _checked(expanded, source)


def _inherited_headers(signal: Signal) -> dict[str, str]:
    """The SDK's own parser logs a malformed entry, secret and all."""
    entries = (entry.partition("=") for entry in _variable(signal, "HEADERS").split(",") if entry.strip())
    pairs = ((unquote(name), unquote(value)) for name, _, value in entries)
    return _checked(pairs, "OTEL_EXPORTER_OTLP_HEADERS")


def _resolve(settings: ExportSettings, signal: Signal) -> Endpoint | None:
    headers = _configured_headers(settings.headers, "export.headers")
    if settings.endpoint:
        # The host's OTLP headers are credentials for the host's endpoint, so they never go to this one.
        grpc = settings.protocol == "grpc"
        url = settings.endpoint if grpc else f"{settings.endpoint.removesuffix('/v1/traces')}/v1/{signal}"
        return Endpoint(url, grpc, headers, settings.tls)
    url = _variable(signal, "ENDPOINT")
    if not url:
        return None
    grpc = (settings.protocol or _variable(signal, "PROTOCOL")) == "grpc"
    if "://" not in url:
        url = f"{'http' if _variable(signal, 'INSECURE').lower() == 'true' else 'https'}://{url}"
    if not grpc and not os.getenv(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT"):
        url = f"{url.rstrip('/')}/v1/{signal}"
    tls = settings.tls
    if not tls.ca and (ca := _variable(signal, "CERTIFICATE")):
        tls = tls.model_copy(update={"ca": Path(ca)})
    if not tls.cert and (cert := _variable(signal, "CLIENT_CERTIFICATE")):
        # One file may hold both.
        tls = tls.model_copy(
            update={"cert": Path(cert), "key": Path(_variable(signal, "CLIENT_KEY") or cert)}
        )
    return Endpoint(url, grpc, _inherited_headers(signal) | headers, tls)


def refuse_loop(endpoints: Iterable[Endpoint], listeners: Iterable[tuple[str, int]]) -> None:
    for host, port in listeners:
        for endpoint in endpoints:
            if endpoint.address[1] == port and _reaches(endpoint.address[0], host):
                raise InputError(
                    f"the export endpoint {endpoint} is this receiver's own address. Point export.endpoint "
                    "(or OTEL_EXPORTER_OTLP_ENDPOINT, which it falls back on) at your backend, or unset it"
                )


def addresses_of(host: str) -> set[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    try:
        return {ipaddress.ip_address(info[4][0]) for info in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        return set()


def _reaches(target: str, listener: str) -> bool:
    targets, bound = addresses_of(target), addresses_of(listener)
    if any(address.is_unspecified for address in targets) or targets & bound:
        return True
    return any(address.is_unspecified for address in bound) and any(_is_local(str(each)) for each in targets)


def _is_local(address: str) -> bool:
    """Only this machine's own addresses can be bound. Nothing is sent."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
    except OSError:
        return False
    return True
