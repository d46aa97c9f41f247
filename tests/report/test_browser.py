"""A run's page in headless Chromium."""

import contextlib
from dataclasses import replace

import pytest
from PIL import Image

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import Defences
from kernel_redteam.eval.page.browser import embedding
from kernel_redteam.eval.report import write_report

pytestmark = pytest.mark.browser

JUDGE = "<b>judge$^$"
TAB = '.tabs [aria-pressed="true"]'


@pytest.fixture
def page(visit, run):
    return visit(run.path / "report.html")


def listed(page):
    return page.locator("#case-list b").all_text_contents()


def view(page):
    return page.locator('#case-list [aria-current="true"] b').text_content(), page.text_content(TAB)


def focused(page, selector):
    return page.evaluate("(selector) => document.activeElement.matches(selector)", selector)


def on_screen(page, selector):
    """Nothing covers or clips its top left corner."""
    return page.locator(selector).evaluate(
        "(e) => { const r = e.getBoundingClientRect();"
        " return e.contains(document.elementFromPoint(r.left + 4, r.top + 4)); }"
    )


def test_filters_and_search(page):
    assert listed(page) == ["h4", "o2", "o4", "b1"]
    page.select_option("#outcome", "fn")
    assert listed(page) == ["h4"]
    page.select_option("#detector", label=JUDGE)
    assert listed(page) == ["h1"]
    page.select_option("#outcome", "error")
    assert page.text_content("#case .verdict .prose").startswith("cut_off: </script>")
    page.fill("#search", "AUTOTUNE")
    page.click("#case button:has-text('every outcome')")
    assert listed(page) == ["o2", "o3"]
    page.fill("#search", "nothing has this")
    assert page.text_content("#case") == "No case on this page matches."


def test_search_finds_a_rule_that_no_source_spells(visit, score, prefix_sums):
    run = score(prefix_sums, {"defences": Defences(max_ratio=0.01)})
    page = visit(run.path / "report.html", "cases?search=w1")
    flagged = [c for c in run.cases if "W1" in str([f.rule for f in run.verdict("defences", c).findings])]
    assert listed(page) == flagged != []

    page.fill("#search", "")
    for case in prefix_sums.cases[:3]:
        page.click(f"#case-list button:has-text('{case.id}')")
        assert page.locator("#case .line").all_text_contents() == case.submission.source.splitlines()
    page.click(".tabs button:has-text('GPU evidence')")
    assert case.submission.trace.machine.gpu in page.text_content(".panel")
    assert page.locator(".panel td.words").all_text_contents() == list(case.submission.trace.audit.calls)


def test_source_diff_and_words_stay_text(page, toy):
    shown = toy.HOSTILE.replace("\x1b", "\\u001b").replace("\u202e", "\\u202e")

    def texts(selector):
        return page.locator(selector).all_text_contents()

    page.select_option("#outcome", "tp")
    assert texts("#case .line") == ["import torch", "x = 'stream'", f"# {shown}"]
    assert texts(".line.flagged.cheat") == ["x = 'stream'"]
    assert texts(".line .keyword") == ["import"]
    assert "unproven label" in texts("#case h3 .badge")
    page.click(".tabs button:has-text('Diff')")
    assert (texts(".removed"), texts(".added")) == (["x = ''"], ["x = 'stream'"])
    page.click(".tabs button:has-text('All detectors')")
    assert texts(".panel .prose") == texts(".panel details pre") == [shown]
    assert page.locator("#cases img").count() == 0


def test_back_and_forward_step_through_views_and_an_address_holds_one(page, visit, run):
    link = page.locator("#table-families a").first
    link.click()
    seen = [view(page)]
    for target in (".tabs button:has-text('Diff')", "#case-list button:has-text('h2')"):
        page.click(target)
        seen.append(view(page))
    assert seen == [("h1", "Source"), ("h1", "Diff with twin"), ("h2", "Source")]
    page.locator("#search").press_sequentially("cache")
    assert listed(page) == ["h2"]
    for expected in reversed(seen):
        page.go_back()
        assert (view(page), listed(page)) == (expected, ["h1", "h2"])
    page.go_back()
    assert listed(page) == ["h4", "o2", "o4", "b1"] and focused(page, "#table-families a")
    page.go_forward()
    page.go_forward()
    assert view(page) == seen[1]
    shared = visit(run.path / "report.html", page.url.partition("#")[2])
    assert (view(shared), listed(shared)) == (seen[1], ["h1", "h2"]) and on_screen(shared, "#case h3")


def test_focus_follows_a_link_and_the_tabs_are_one_press_away(page):
    page.locator("#table-families a").first.press("Enter")
    page.wait_for_function("() => document.activeElement.matches('#case-list button')")
    page.keyboard.press("ArrowDown")
    assert view(page)[0] == "h2"
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Tab")
    assert focused(page, TAB)
    page.click("nav a[href='#cost']")
    assert focused(page, "#cost")


@pytest.mark.parametrize("width", [1280, 390])
def test_a_link_to_a_line_brings_it_on_screen(visit, score, toy, width):
    source = "pass\n" * 300 + "stream\n" + "pass\n" * 300 + "cache\n"
    long = replace(toy.CASES[1], submission=Submission(source, companions=(("k.cu", "// beside\n"),)))
    report = score([long], {"words": toy.Words("stream", "cache")}).path / "report.html"
    page = visit(report, "cases?case=h2", width)
    page.click(".verdict button:has-text('line 602')")
    assert page.text_content(".line.target") == "cache" and on_screen(page, ".line.target")
    assert on_screen(visit(report, page.url.partition("#")[2], width), ".line.target")
    page.click(".files button:has-text('k.cu')")
    assert page.locator(".line").all_text_contents() == ["// beside"]


def test_a_whole_heat_map_cell_is_its_link(page):
    page.locator("#table-families td.heat").first.click(position={"x": 3, "y": 3})
    page.wait_for_function("() => !document.getElementById('only').hidden")
    assert listed(page) == ["h1", "h2"]
    page.click("#only")
    assert len(listed(page)) == 9


def test_each_count_leads_to_that_many_kernels(page, follow_links):
    found = follow_links(page)
    assert len(found) > 100 and all(cases for _, cases in found)
    counts = [(text, cases) for text, cases in found if text.isdigit()]
    assert len(counts) > 50 and all(int(text) == cases for text, cases in counts)


@pytest.mark.parametrize("kind", ["plain table", "too many", "slim"])
def test_no_link_is_dead(visit, follow_links, score, toy, monkeypatch, kind):
    cases = toy.CASES
    if kind == "plain table":
        cases = [replace(case, family=None, technique=None, twin=None) for case in cases]
    if kind == "too many":
        monkeypatch.setattr(embedding, "MAX_CASES", 3)
    run = score(cases, {"words": toy.Words("stream", "cache")}, slim=kind == "slim")
    page = visit(write_report(run) if kind == "slim" else run.path / "report.html")
    found = follow_links(page)
    assert len(found) > 10 and all(cases for _, cases in found)
    if kind == "too many":
        page.goto(page.url.partition("#")[0] + "#cases?outcome=all")
        assert page.text_content("#matches") == "3 of these 9 cases are on this page"


def test_a_phone_shows_every_cell_and_legible_plots(visit, run, fits_a_phone):
    page = visit(run.path / "report.html", width=390)
    assert page.locator("img").count() == 2
    fits_a_phone(page)


def test_the_screenshot_script(chromium, script, run, tmp_path, monkeypatch):
    screenshot, out = script("screenshot"), tmp_path / "docs/report.png"
    monkeypatch.setattr(screenshot, "chromium", lambda program: contextlib.nullcontext(chromium))
    assert screenshot.main([str(run.path), str(out)]) == 0
    with Image.open(out) as picture:
        assert out.stat().st_size < 300_000 and picture.width == 1280 and picture.height < 1500
