"""Tuning a judge: what it will cost, that it is under way, and what came of it."""

from agentlens_otel.errors import InputError
from agentlens_otel.web.exchange import Download, Page, PageRequest, Redirect, Site, url

_CHANGES_SHOWN = 100


def _name(site: Site, request: PageRequest) -> str:
    return site.reader.judges.named(request.text("evaluator") or None).evaluator


def show(site: Site, request: PageRequest) -> Page:
    name = _name(site, request)
    latest = site.actions.tunings.latest(name)
    values: dict[str, object] = {"name": name, "latest": latest}
    if latest and latest.tuning:
        changes = latest.tuning.adoption.changes[:_CHANGES_SHOWN]
        values |= {"changes": changes, "runs": site.reader.judges.runs_of(changes, "run")}
    if not (latest and latest.is_under_way):
        try:
            tuner = site.actions.tuner(site.config(), name)
            values |= {"tuner": tuner, "cost": tuner.most_cost()}
        except InputError as error:
            values["obstacle"] = str(error)
    return Page("tune.html", {"tuner": None} | values)


def start(site: Site, request: PageRequest) -> Redirect:
    name = _name(site, request)
    site.actions.tunings.start(site.actions.tuner(site.config(), name), request.now)
    return Redirect(url("/judge/tune", evaluator=name))


def download(site: Site, request: PageRequest) -> Download:
    latest = site.actions.tunings.latest(_name(site, request))
    if not (latest and latest.tuning):
        raise InputError("this judge has not been tuned since the server started; tune it again")
    return Download("tuned.yaml", latest.tuning.entry_text.encode())
