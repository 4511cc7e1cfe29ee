"""The pages in a real browser."""

import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import needs, replies
from tests.support.judged_store import MIDNIGHT, cli_json
from tests.support.pages import Ui
from tests.support.releases import faulty_prices
from tests.support.serve import CLI

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
WRONG_AMOUNT, WRONG_CLAIM, OFF_TOPIC = "$98.00", "is cancelled", "best sellers"


@pytest.fixture(scope="module")
def browser():
    chromium = needs.program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser):
    """Fails the test if a script breaks, or the content security policy blocks anything."""
    with browser.new_context() as context:
        page, complaints = context.new_page(), []
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("console", lambda line: "Security Policy" in line.text and complaints.append(line.text))
        yield page
    assert complaints == []


@pytest.fixture
def demo_url(judge_server):
    """The demo on a terminal, where it stays up. Its judge misses the wrong amount."""

    def judge(prompt):
        is_bad = WRONG_CLAIM in prompt or OFF_TOPIC in prompt
        return replies.verdict("fail" if is_bad else "pass", "Scripted reasoning.")

    judge_server.script = judge
    evaluators = [
        "grounded_numbers",
        {"llm_pass_fail": {"name": "correct", "criteria": "Answers truthfully"}},
    ]
    Path("demo.yaml").write_text(json.dumps({"judge": judge_server.settings, "evaluators": evaluators}))
    screen, terminal = pty.openpty()
    with subprocess.Popen([*CLI, "demo", "--config", "demo.yaml"], stdout=terminal) as demo:
        os.close(terminal)
        try:
            shown = b""
            while not (address := re.search(rb"(http://[\d.:]+)/", shown)):
                shown += os.read(screen, 4096)
            yield address[1].decode()
        finally:
            demo.terminate()
    os.close(screen)


def go(page, *keys):
    """Press keys, of which the last leads to another page."""
    with page.expect_navigation():
        for key in keys:
            page.keyboard.press(key)


def label_next(page):
    run = page.inner_text("#to-label")
    assert "Scripted reasoning" not in run
    go(page, "f" if any(each in run for each in (WRONG_AMOUNT, WRONG_CLAIM, OFF_TOPIC)) else "p")


def test_from_the_demo_inbox_to_a_corrected_rate(page, demo_url):
    page.goto(demo_url)
    expect(page.locator(".row")).to_have_count(3)
    expect(page.locator("#judge-rate")).to_contain_text("85.7%")
    expect(page.locator("#corrected-rate")).not_to_contain_text("%")

    page.keyboard.press("/")
    page.keyboard.type("9954")
    go(page, "Enter")
    go(page, "j", "Enter")
    expect(page.locator("h1")).to_contain_text("Cancel order 9954")
    expect(page.locator(".call.tool").last).to_contain_text("already shipped")
    expect(page.locator(".verdict").first).to_contain_text("Scripted reasoning.")

    go(page, "g", "r")
    # The standing spot check may have queued a few runs already.
    while page.locator("#to-label").count():
        label_next(page)
    go(page, "n")
    first = page.inner_text("#to-label")
    go(page, "f")
    expect(page.locator("#last")).to_contain_text("Scripted reasoning.")
    go(page, "u")
    assert page.inner_text("#to-label") == first
    while page.locator("#to-label").count():
        label_next(page)
    expect(page.locator("#corrected-rate")).to_contain_text("From 14 labels")

    go(page, "g", "j")
    expect(page.locator(".confusion .fail b")).to_have_text("1")
    go(page, "g", "i")
    expect(page.locator("#corrected-rate strong")).to_have_text(re.compile(r"\d%"))


def test_signing_in_and_clearing_the_inbox_by_keyboard(page, monkeypatch):
    monkeypatch.setenv("AGENTLENS_TOKEN", "correct horse")
    with Ui() as ui:
        for number, request in enumerate(["<img src=x onerror=alert(1)>", "second", "third"]):
            ui.add(request, {"polite": number / 10})
        ui.add("elsewhere", service="search")
        page.goto(f"{ui.url}/?service=shop")
        page.fill("#token", "correct horse")
        go(page, "Enter")

        go(page, "j", "j", "e")
        expect(page.locator(".title")).to_have_text(["<img src=x onerror=alert(1)>", "third"])
        expect(page.locator(".title").last).to_be_focused()

        # The first arrow opens the list, and nothing is chosen before Enter.
        page.focus("[name=service]")
        page.keyboard.press("ArrowDown")
        expect(page.locator("[name=service]:open")).to_have_value("shop")
        go(page, "ArrowUp", "Enter")
        expect(page.locator(".title")).to_have_text(["elsewhere"])
        assert page.url == f"{ui.url}/?service=search&since=7d"


def open_run(page):
    return page.locator("#to-label [name=run]").input_value() if page.locator("#to-label").count() else None


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_two_people_label_different_runs_and_a_share_in_common(browser, engine, request):
    settings = {"store": request.getfixturevalue("postgres_url")} if engine == "postgres" else {}
    with Ui(settings) as ui, browser.new_context() as one, browser.new_context() as other:
        ui.store.fill(4, 4)
        ui.post("/review/draw", {})
        al, bo = one.new_page(), other.new_page()
        al.goto(f"{ui.url}/review")
        bo.goto(f"{ui.url}/review")
        undone = open_run(al)
        assert undone != open_run(bo)

        # Neither has given a name, and one's undo leaves the other's label.
        given = {al: [], bo: [open_run(bo)]}
        go(al, "p")
        go(bo, "f")
        go(al, "u")
        assert (open_run(al), cli_json("calibrate", "--db", ui.config.store)["n"]) == (undone, 1)

        while busy := [page for page in given if open_run(page)]:
            for page in busy:
                given[page].append(open_run(page))
                go(page, "p" if page is al else "f")
        figures = cli_json("calibrate", "--db", ui.config.store)

    common = set(given[al]) & set(given[bo])
    assert 1 <= len(common) <= 3
    assert (figures["n"], figures["between_people"]["n"]) == (8, len(common))
    assert figures["between_people"]["accuracy"] == 0


def test_a_name_is_kept_between_pages_and_so_is_the_label_with_its_note(page):
    with Ui() as ui:
        ui.store.fill(2, 0)
        page.goto(ui.url + ui.post("/review/draw", {}).partition("?")[0])
        page.fill("[name=labeller]", "Zoë")
        page.click("nav >> text=Judge")
        page.click("nav >> text=Review")
        expect(page.locator("[form=labelling]")).to_have_value("Zoë")

        page.keyboard.press("w")
        page.keyboard.type("Far too pushy")
        go(page, "Enter", "f")
        go(page, "g", "j")

        page.click(".disagreement summary")
        expect(page.locator(".disagreement")).to_contain_text("Labelled by Zoë")
        expect(page.locator(".disagreement [name=note]")).to_have_value("Far too pushy")


def test_a_slow_comparison_of_releases_fills_its_place_without_a_click(page, monkeypatch):
    monkeypatch.setattr("agentlens_otel.reading.changes._COSTLY_RUNS", 50)
    with Ui() as ui:
        faulty_prices(ui.store, at=MIDNIGHT - 86400)

        assert "Show the comparison" in page.goto(ui.url).text()
        expect(page.locator("#changes")).to_contain_text("What changed in release 2", timeout=30_000)
        expect(page.locator("#runs")).to_have_count(1)
