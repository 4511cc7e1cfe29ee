"""What became of the spans that arrived, and what went wrong lately."""

from agentlens_otel.web.exchange import Page, PageRequest, Site
from agentlens_otel.web.filters import Filters


def show(site: Site, request: PageRequest) -> Page:
    filters = Filters.read(request)
    values = {
        "filters": filters,
        "status": site.reader.status.of(filters.window, open_traces=site.open_traces()),
        "origin": request.origin,
        "site": site,
    }
    return Page("status.html", values)
