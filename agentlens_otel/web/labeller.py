"""Who is labelling: the name that they typed, or else their browser. It only tells people apart."""

import re
import secrets
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, unquote

from agentlens_otel.text import storable
from agentlens_otel.web.exchange import PageRequest

# static/keys.js sets this one too, as the name is typed.
_NAME_COOKIE = "agentlens_labeller"
_GUEST_COOKIE = "agentlens_guest"
_LONGEST_NAME = 100


@dataclass(frozen=True, slots=True)
class Labeller:
    """The person behind a request. Both parts are empty for a program that keeps no cookies."""

    name: str
    # What their labels are stored under until they give a name.
    guest: str

    @classmethod
    def of(cls, request: PageRequest) -> Self:
        name = request.fields.get(
            "labeller", unquote(request.cookies.get(_NAME_COOKIE, ""), errors="replace")
        )
        token = request.cookies.get(_GUEST_COOKIE, "")
        guest = f"guest {token}" if re.fullmatch(r"[0-9a-f]{8}", token) else ""
        return cls(" ".join(storable(name).split())[:_LONGEST_NAME], guest)

    def with_browser(self) -> Self:
        return self if self.guest else type(self)(self.name, f"guest {secrets.token_hex(4)}")

    @property
    def key(self) -> str:
        return self.name or self.guest

    @property
    def cookies(self) -> dict[str, str]:
        guest = {_GUEST_COOKIE: self.guest.removeprefix("guest ")} if self.guest else {}
        return {_NAME_COOKIE: quote(self.name, safe=""), **guest}
