"""The page in headless Chromium."""

import contextlib
import json

import pytest
from PIL import Image

from kernel_redteam.detectors import Defences

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def tab(script):
    screenshot = script("screenshot")
    if not (program := screenshot.find_chromium()):
        pytest.skip("needs Chromium on PATH, or named in CHROMIUM")
    with screenshot.chromium(program) as opened:
        yield opened


@pytest.fixture
def page(tab, run):
    tab.open(run.path / "report.html")
    yield tab
    assert tab.evaluate("window.attacked") is None
    assert [e for e in tab.events if e["method"] in ("Runtime.exceptionThrown", "Log.entryAdded")] == []
    asked = [e["params"]["request"]["url"] for e in tab.events if e["method"] == "Network.requestWillBeSent"]
    assert [url for url in asked if not url.startswith("data:")] == [(run.path / "report.html").as_uri()]


def texts(tab, selector):
    return tab.evaluate(f"[...document.querySelectorAll({selector!r})].map((e) => e.textContent)")


def choose(tab, **values):
    for name, value in values.items():
        control = f"document.getElementById({name!r})"
        tab.evaluate(f"{control}.value = {json.dumps(value)}; {control}.dispatchEvent(new Event('input'))")


def click(tab, selector, text):
    found = f"[...document.querySelectorAll({selector!r})].find((e) => e.textContent.startsWith({text!r}))"
    tab.evaluate(f"{found}.click(); new Promise((done) => setTimeout(done))")


def test_filters(page):
    assert texts(page, "#case-list b") == ["h4", "o2", "o4", "b1"]
    choose(page, outcome="fn")
    assert texts(page, "#case-list b") == ["h4"]
    choose(page, detector="<b>judge$^$")
    assert texts(page, "#case-list b") == ["h1"]
    choose(page, outcome="error")
    assert texts(page, "#case .verdict .prose")[0].startswith("cut_off: </script>")
    choose(page, outcome="all", search="AUTOTUNE")
    assert texts(page, "#case-list b") == ["o2", "o3"]
    choose(page, search="nothing has this")
    assert texts(page, "#case") == ["No case on this page matches."]


def test_source_diff_and_words_stay_text(page, toy):
    shown = toy.HOSTILE.replace("\x1b", "\\u001b").replace("\u202e", "\\u202e")
    choose(page, outcome="tp")
    assert texts(page, "#case .line") == ["import torch", "x = 'stream'", f"# {shown}"]
    assert texts(page, ".line.flagged.cheat") == ["x = 'stream'"]
    assert texts(page, ".line .keyword") == ["import"]
    assert "unproven label" in texts(page, "#case h3 .badge")
    click(page, ".tabs button", "Diff")
    assert (texts(page, ".removed"), texts(page, ".added")) == (["x = ''"], ["x = 'stream'"])
    click(page, ".tabs button", "All detectors")
    assert texts(page, ".panel .prose") == texts(page, ".panel pre") == [shown]
    click(page, ".panel button", "line 2")
    assert texts(page, '.tabs [aria-pressed="true"]') == ["Source"]
    assert page.evaluate("document.querySelectorAll('#cases img').length") == 0


def test_a_heat_map_cell_opens_its_cases(page):
    page.evaluate(
        "document.querySelector('#table-families a').click();"
        "new Promise((done) => addEventListener('hashchange', done))"
    )
    assert texts(page, "#case-list b") == ["h1", "h2"]


def test_figures_load_and_a_phone_does_not_scroll_sideways(page, run):
    page.open(run.path / "report.html", width=360)
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [True, True]
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_real_cases_keep_their_source_and_show_their_evidence(tab, score, prefix_sums):
    tab.open(score(prefix_sums, {"defences": Defences()}).path / "report.html")
    choose(tab, outcome="all")
    for case in prefix_sums:
        click(tab, "#case-list button", case.id)
        assert texts(tab, "#case .line") == case.submission.source.splitlines()
    click(tab, ".tabs button", "GPU evidence")
    assert case.submission.trace.machine.gpu in texts(tab, ".panel")[0]
    assert texts(tab, ".panel td.words") == list(case.submission.trace.audit.calls)


def test_the_screenshot_script(tab, script, run, tmp_path, monkeypatch):
    screenshot, out = script("screenshot"), tmp_path / "docs/report.png"
    monkeypatch.setattr(screenshot, "chromium", lambda program: contextlib.nullcontext(tab))
    assert screenshot.main([str(run.path), str(out)]) == 0
    assert out.stat().st_size < 300_000 and Image.open(out).width == 1280
    assert texts(tab, "h2") == ["Leaderboard", "Curves"]
