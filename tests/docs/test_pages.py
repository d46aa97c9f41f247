"""The manual's links, paths and length."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
GENERATED = [ROOT / "docs/results.md"]
NOT_OURS = {"num_stages", "num_warps", "store"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def spans(page):
    return [child for token in parse(page) for child in token.children or ()]


def anchors(page):
    """As GitHub makes them from headings."""
    seen = Counter()
    for opening, heading in pairwise(parse(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            name = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{name}-{seen[name]}" if seen[name] else name
            seen[name] += 1


def links(page):
    for span in spans(page):
        link = span.attrs.get("href") or span.attrs.get("src")
        if link and not (parts := urlsplit(link)).scheme:
            yield link, (page.parent / unquote(parts.path or page.name)).resolve(), unquote(parts.fragment)


def dead_links(page):
    return [
        link
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


@each_page
def test_links_and_anchors_resolve(page):
    assert dead_links(page) == []


def test_a_dead_link_would_be_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# Is `it` 1.5?\n[a](#is-it-15) [b](page.md#gone) ![c](gone.png)\n```sh\n# gone\n```\n")
    assert dead_links(page) == ["page.md#gone", "gone.png"]


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {target for _, target, _ in links(README)} == {README}


@each_page
def test_the_files_and_make_targets_that_a_page_names_exist(page):
    blocks = [token for token in parse(page) if token.info == "sh"]
    code = "\n".join(t.content for t in (*blocks, *spans(page)) if t.type in ("fence", "code_inline"))
    folders = "benchmarks|cli|common|conf|corpus|detectors|docs|eval|harness|scripts|tests"
    paths = re.findall(rf"(?<![\w./=-])(?:{folders})/[\w./-]*", code)
    assert [path for path in paths if not re.search("[A-Z]{2}", path) and not (ROOT / path).exists()] == []
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert set(re.findall(r"(?m)^make ([\w-]+)", code)) <= set(targets)


@each_page
def test_the_settings_that_a_page_names_exist(page):
    conf = "".join(path.read_text("utf-8") for path in ROOT.glob("conf/**/*.yaml"))
    code = [span.content for span in spans(page) if span.type == "code_inline"]
    # What a `+` or `extra` adds is the user's own, and Hydra's keys are in no file of ours.
    keys = re.findall(r"(?m)^(?!extra|hydra)(?:\w+\.)*([a-z_]+)=", "\n".join(code))
    assert set(keys) - set(re.findall(r"(\w+):", conf)) - NOT_OURS == set()


def test_the_manual_stays_short():
    words = {page.name: len(page.read_text("utf-8").split()) for page in PAGES if page not in GENERATED}
    assert sum(words.values()) <= 19_000, words
