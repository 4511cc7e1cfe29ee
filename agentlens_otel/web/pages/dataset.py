"""The runs that were added to the regression dataset, as a file that `eval` reads."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from agentlens_otel.datasets import write_dataset
from agentlens_otel.web.exchange import Download, Page, PageRequest, Site, error_page
from agentlens_otel.web.filters import Filters
from agentlens_otel.web.pages.inbox import find

_EVERY_RESULT = 2**30


def download(site: Site, request: PageRequest) -> Download | Page:
    """Takes the inbox's filters, but none is on by default."""
    fields = {**request.fields, "state": "dataset", "since": request.text("since") or "all"}
    filters = Filters.read(replace(request, fields=fields), site.config().dimensions)
    examples = site.reader.dataset.marked({run.key for run in find(site, filters, _EVERY_RESULT).runs})
    if not examples:
        return error_page(
            404,
            "The dataset is empty",
            "Pick runs in the inbox and choose Add to dataset, or remove a filter.",
        )
    with TemporaryDirectory(prefix="agentlens-") as folder:
        file = Path(folder, f"regressions.{request.text('suffix')}")
        write_dataset(file, examples)
        return Download(file.name, file.read_bytes())
