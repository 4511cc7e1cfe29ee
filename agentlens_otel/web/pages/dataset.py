"""The runs that were added to the regression dataset, as a file that `eval` reads."""

from pathlib import Path
from tempfile import TemporaryDirectory

from agentlens_otel.datasets import write_dataset
from agentlens_otel.web.exchange import Download, Page, PageRequest, Site, error_page


def download(site: Site, request: PageRequest) -> Download | Page:
    examples = site.reader.dataset.marked()
    if not examples:
        return error_page(404, "The dataset is empty", "Pick runs in the inbox, and choose Add to dataset.")
    with TemporaryDirectory(prefix="agentlens-") as folder:
        file = Path(folder, f"regressions.{request.text('suffix')}")
        write_dataset(file, examples)
        return Download(file.name, file.read_bytes())
