"""Who may reach us: the address we listen on, and the token."""

import hmac
import os
from typing import NamedTuple, Self

from agentlens_otel.emit.endpoints import addresses_of
from agentlens_otel.errors import InputError

SESSION_SECONDS = 14 * 86400


class Address(NamedTuple):
    """A host and a port to listen on."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """HOST:PORT, or a port alone for loopback."""
        host, _, port = text.strip().rpartition(":")
        if not port.isdecimal() or int(port) > 65535 or "/" in host:
            raise InputError(f"{text!r} is not an address such as 127.0.0.1:4318")
        return cls(host.strip("[]") or "127.0.0.1", int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        addresses = addresses_of(self.host)
        return bool(addresses) and all(address.is_loopback for address in addresses)


class Token:
    """Checks requests against $AGENTLENS_TOKEN, and signs browsers' sessions with it.

    While the variable is unset, everyone who can connect is let in.
    """

    def __init__(self) -> None:
        self.secret = os.getenv("AGENTLENS_TOKEN", "").strip()

    def matches(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), self.secret.encode(errors="replace"))

    def admits(self, authorization: str) -> bool:
        scheme, _, given = authorization.partition(" ")
        return not self.secret or (scheme.lower() == "bearer" and self.matches(given.strip()))

    def new_session(self, now: float) -> str:
        """For a browser's cookie. Any replica accepts it until it expires or the token changes."""
        return self._signed(str(int(now) + SESSION_SECONDS))

    def knows_session(self, session: str, now: float) -> bool:
        expiry = session.partition(".")[0]
        is_ours = session.isascii() and hmac.compare_digest(session, self._signed(expiry))
        return bool(self.secret) and is_ours and now < int(expiry)

    def _signed(self, expiry: str) -> str:
        signature = hmac.digest(self.secret.encode(errors="replace"), f"session {expiry}".encode(), "sha256")
        return f"{expiry}.{signature.hex()}"

    def require_beyond_loopback(self, *addresses: Address, allow_open: bool) -> None:
        for address in addresses:
            if not (self.secret or allow_open or address.is_loopback):
                raise InputError(
                    f"{address} can be reached from other machines, and runs hold users' text: "
                    "set $AGENTLENS_TOKEN, or pass --no-auth if something else guards the port"
                )
