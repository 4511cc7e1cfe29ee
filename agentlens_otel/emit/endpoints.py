"""Where each signal is exported to: by the `export` settings, else by OTEL_EXPORTER_OTLP_*."""

import base64
import ipaddress
import os
import re
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from agentlens_otel.config import ExportSettings, TlsSettings
from agentlens_otel.errors import InputError
from agentlens_otel.store.outbox import Signal

SIGNALS: tuple[Signal, ...] = ("traces", "logs", "metrics")


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Where one signal is exported to, with the transport, headers and TLS settings to use."""

    signal: Signal
    url: str = field(repr=False)
    grpc: bool
    headers: Mapping[str, str] = field(repr=False)
    tls: TlsSettings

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


def resolve_endpoints(settings: ExportSettings) -> dict[Signal, Endpoint]:
    found = {}
    for signal in SIGNALS:
        if endpoint := _resolve(settings, signal):
            try:
                valid = bool(endpoint.address[0])
            except ValueError:
                valid = False
            if not valid:
                raise InputError("the export endpoint is not a URL such as http://127.0.0.1:14318")
            found[signal] = _with_login_as_header(endpoint)
    return found


def _with_login_as_header(endpoint: Endpoint) -> Endpoint:
    parts = urlsplit(endpoint.url)
    if parts.username is None:
        return endpoint
    login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return replace(endpoint, url=url, headers={"authorization": f"Basic {login}", **endpoint.headers})


def _checked(headers: Iterable[tuple[str, str]], source: str) -> dict[str, str]:
    """No message quotes a header: in a mistyped one, the name may hold the secret."""
    checked = {name.strip().lower(): value.strip() for name, value in headers}
    if not all(re.fullmatch(r"[a-z0-9_.-]+", name) for name in checked):
        raise InputError(f"{source}: a header's name may hold only letters, digits, -, _ and .")
    if not all(value.isprintable() and value.isascii() for value in checked.values()):
        raise InputError(f"{source}: a value holds a line break or a character outside ASCII")
    return checked


def _configured_headers(settings: ExportSettings) -> dict[str, str]:
    for variable in re.findall(r"\$\{(\w+)\}", " ".join(settings.headers.values())):
        if variable not in os.environ:
            raise InputError(f"export.headers: ${variable} is not set")
    expanded = ((name, os.path.expandvars(value)) for name, value in settings.headers.items())
    return _checked(expanded, "export.headers")


def _inherited_headers(signal: Signal) -> dict[str, str]:
    """The SDK's own parser logs a malformed entry, secret and all."""
    entries = (entry.partition("=") for entry in _variable(signal, "HEADERS").split(",") if entry.strip())
    pairs = ((unquote(name), unquote(value)) for name, _, value in entries)
    return _checked(pairs, "OTEL_EXPORTER_OTLP_HEADERS")


def _resolve(settings: ExportSettings, signal: Signal) -> Endpoint | None:
    headers = _configured_headers(settings)
    if settings.endpoint:
        # The host's OTLP headers are credentials for the host's endpoint, so they never go to this one.
        grpc = settings.protocol == "grpc"
        url = settings.endpoint if grpc else f"{settings.endpoint.removesuffix('/v1/traces')}/v1/{signal}"
        return Endpoint(signal, url, grpc, headers, settings.tls)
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
    return Endpoint(signal, url, grpc, _inherited_headers(signal) | headers, tls)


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
