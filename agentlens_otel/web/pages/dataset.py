"""The runs that were added to the regression dataset, as a file that `eval` reads."""

from pathlib import Path
from tempfile import TemporaryDirectory

from agentlens_otel.store.marks import Marks
from agentlens_otel.store.results import Results
from agentlens_otel.web.exchange import Download, Page, Site, Visit, problem


def download(site: Site, visit: Visit) -> Download | Page:
    from agentlens_otel.offline.keeping import add_to_dataset

    store = Results(site.db)
    results = {key: store.of_run(key) for key in Marks(site.db).runs("dataset")}
    with TemporaryDirectory(prefix="agentlens-") as folder:
        file = Path(folder, f"regressions.{visit.text('suffix')}")
        if not add_to_dataset(file, store, results):
            return problem(404, "The dataset is empty", "Pick runs in the inbox, and choose Add to dataset.")
        return Download(file.name, file.read_bytes())
