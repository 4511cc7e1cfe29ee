"""The inbox's cards on the latest release and on categories."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from agentlens_otel.reading.rates import Trend
from agentlens_otel.web.exchange import PageRequest, Site, url
from agentlens_otel.web.filters import Filters

if TYPE_CHECKING:
    from agentlens_otel.reading.changes import LatestRelease
    from agentlens_otel.reporting.findings import Finding


def cards(site: Site, filters: Filters, latest: Sequence[Trend], request: PageRequest) -> dict[str, Any]:
    """The values of inbox_changes.html and inbox_categories.html."""
    evaluator = filters["evaluator"] or None
    is_known = evaluator is None or evaluator in site.reader.rates.evaluators()
    changes, now, where = site.reader.changes, request.now, filters.slice
    # A comparison of many runs must not hold up the inbox, so the page then asks for it afterwards.
    is_put_off = (
        is_known
        and not request.text("changes")
        and changes.is_latest_release_slow(now, where=where, evaluator=evaluator)
    )
    return {
        "release": is_known
        and not is_put_off
        and changes.latest_release(now, where=where, evaluator=evaluator),
        "release_later": is_put_off and url("/", filters.given, changes="now") + "#changes",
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
