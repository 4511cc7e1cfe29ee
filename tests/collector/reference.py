"""What docs/telemetry.md says that we emit."""

import re

from tests.support.needs import PROJECT

PAGE = (PROJECT / "docs" / "telemetry.md").read_text(encoding="utf-8")


def _names(cell):
    return set(re.findall(r"`(\w+)`", cell))


def documented_metrics():
    """Each metric's type and labels, with the page's shorthands for groups of labels spelt out."""
    groups = {
        name: _names(cell) for name, cell in re.findall(r"^\| \*(\w+)\* \| (.*?) \|$", PAGE, re.MULTILINE)
    }
    rows = re.findall(r"^\| `(agentlens_\w+)` \| (\w+) \|(.*?)\|", PAGE, re.MULTILINE)
    return {
        name: (kind, _names(labels).union(*(groups[group] for group in re.findall(r"\*(\w+)\*", labels))))
        for name, kind, labels in rows
    }
