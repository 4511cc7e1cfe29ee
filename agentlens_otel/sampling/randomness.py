"""The random number behind a sampling decision, and the sampling that happened before us."""

import hashlib
import re

_THRESHOLD = re.compile(r"(?:^|,)\s*ot=(?:[^,]*;)?th:([0-9a-f]{1,14})\s*(?:[;,]|$)")


def uniform(salt: str, trace_id: str, span_id: str) -> float:
    """In [0, 1), the same in every process. Upstream samplers read the id's own bits, so those are hashed."""
    digest = hashlib.sha256(f"{salt}/{trace_id}/{span_id}".encode()).digest()
    return (int.from_bytes(digest[:8]) >> 11) / 2**53


def upstream_probability(trace_state: str) -> float | None:
    """From the `ot=th:` entry of W3C tracestate. Without one it is unknown, which is not the same as 1."""
    threshold = _THRESHOLD.search(trace_state) if trace_state else None
    return (2**56 - int(threshold[1].ljust(14, "0"), 16)) / 2**56 if threshold else None
