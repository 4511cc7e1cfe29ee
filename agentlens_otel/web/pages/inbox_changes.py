"""The inbox's cards on the latest release and on categories."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from agentlens_otel.reading.rates import Trend
from agentlens_otel.web.exchange import Site, url
from agentlens_otel.web.filters import Filters

if TYPE_CHECKING:
    from agentlens_otel.reading.changes import LatestRelease
    from agentlens_otel.reporting.findings import Finding


def cards(site: Site, filters: Filters, latest: Sequence[Trend], now: float) -> dict[str, Any]:
    """The values of inbox_changes.html and inbox_categories.html."""
    evaluator = filters["evaluator"] or None
    is_known = evaluator is None or evaluator in site.reader.rates.evaluators()
    changes = site.reader.changes
    return {
        "release": is_known and changes.latest_release(now, where=filters.slice, evaluator=evaluator),
        "runs_of": _runs_of,
        "classifiers": [each for each in latest if each.total.category_shares],
    }


def _runs_of(release: LatestRelease, finding: Finding) -> str:
    """The inbox's address for the failures behind a finding, on the side that has more of them."""
    changes, version, factor, value = release.changes, finding.version, finding.factor, finding.value
    part: dict[str, Any] = {factor: value}
    if finding.is_category:
        part = {"in_category": f"{factor}:{value}"}
    elif finding.is_of_use:
        part = {f"used_{factor}": value}
    fields = {
        **release.where,
        "release": changes.after if finding.is_worse else changes.before,
        "evaluator": version.evaluator,
        "version": version.version,
        **part,
    }
    return url("/", fields, outcome="fail", state="any", since="all") + "#runs"
