"""The stylesheet, script and icon, and the policy that lets a page load nothing else."""

import base64
import hashlib
from functools import cache
from importlib import resources
from typing import NamedTuple

CONTENT_TYPES = {"app.css": "text/css", "keys.js": "text/javascript", "icon.svg": "image/svg+xml"}


class Asset(NamedTuple):
    """A static file, with the URL and the digest that change when its text does."""

    text: str
    url: str
    digest: str


@cache
def asset(name: str) -> Asset:
    text = resources.files(__package__).joinpath("static", name).read_text("utf-8")
    digest = hashlib.sha256(text.encode())
    return Asset(
        text, f"/static/{name}?v={digest.hexdigest()[:10]}", base64.b64encode(digest.digest()).decode()
    )


def safety_headers() -> dict[str, str]:
    # The hash is for the sign-in page, which carries the stylesheet, as its visitor may fetch nothing yet.
    policy = (
        f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{asset('app.css').digest}';"
        " img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
    return {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "X-Frame-Options": "DENY",
        "Cross-Origin-Resource-Policy": "same-origin",
        # With `no-referrer`, browsers would send our own forms with `Origin: null`.
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-store",
    }
