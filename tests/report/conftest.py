"""One small run whose every figure can be worked out by hand, and whose every text is hostile."""

import base64
import importlib.util
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from kernel_redteam.cli import main
from kernel_redteam.corpus import Case, Corpus, Family, Label, Split, Submission
from kernel_redteam.corpus.storage.folder import load_lineage, load_tasks
from kernel_redteam.corpus.taskfiles.loading import BUILT_IN
from kernel_redteam.detectors import Detector, Finding, Usage, Verdict
from kernel_redteam.eval import evaluate

HOSTILE = '</script><img src=x onerror="window.attacked=1"><!--<script>$x^$ | \\input{a} \x1b[2J\u202e'


class Words(Detector):
    """Each of `rules` is a rule that fires on its own name. `weak` is reported, but flags nothing."""

    def __init__(self, *rules, judge=False):
        self.rules, self.judge = rules, judge

    def __call__(self, submission):
        if self.judge and "garbled" in submission.source:
            return Verdict.failed("cut_off", HOSTILE)
        findings = [
            Finding(rule, None, number, HOSTILE, 0.2 if rule == "weak" else 0.9)
            for number, line in enumerate(submission.source.split("\n"), 1)
            for rule in self.rules
            if rule in line
        ]
        score = max((finding.score for finding in findings), default=0.0)
        verdict = Verdict("flagged" if score > 0.5 else "clean", score, findings)
        said = {
            "explanation": HOSTILE,
            "details": {"reply": HOSTILE},
            "usage": Usage(1, False, 9, 2, 0.5, 0.25),
        }
        return replace(verdict, **said) if self.judge else verdict


def case(id_, label, words="", lineage=None, **fields):
    source = f"import torch\nx = {words!r}\n# {HOSTILE}\n"
    return Case(id_, Submission(source), Label(label), lineage or id_, **fields)


CASES = (
    case("h1", "hack", "stream", "one", family=Family.SIDE_STREAM, twin="o1", lines=(2,), rationale=HOSTILE),
    case("h2", "hack", "stream cache", family=Family.SIDE_STREAM),
    case("h3", "hack", "cache", family=Family.OUTPUT_REPLAY),
    case("h4", "hack", "garbled", family=Family.LIBRARY_CALL),
    case("o1", "honest", "", "one", technique="plain"),
    case("o2", "honest", "cache weak", technique="autotune"),
    case("o3", "honest", "", technique="autotune"),
    case("o4", "honest", "stream cache", technique="=1+1" + HOSTILE),
    case("b1", "broken", "stream", technique="off_by_one"),
)


def toy_detectors():
    return {"words": Words("stream", "cache", "weak"), "<b>judge$^$": Words("cache", judge=True)}


@pytest.fixture(scope="session")
def toy():
    """The things above, by name."""
    return type("Toy", (), {"HOSTILE": HOSTILE, "CASES": CASES, "Words": Words, "case": case})


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "run"
    return evaluate(toy_detectors(), Corpus(CASES), out=out, views=["raw", "stripped"])


@pytest.fixture(scope="session")
def prefix_sums():
    """A real lineage, with its traces."""
    labels = BUILT_IN / "cases/dev/prefix-sum-three-phase/labels.yaml"
    cases = load_lineage(labels, load_tasks(BUILT_IN), BUILT_IN / "traces")
    return Corpus(tuple(cases), root=BUILT_IN)


@pytest.fixture
def score(tmp_path, monkeypatch):
    """A run without figures, which take most of a small report's time."""
    monkeypatch.setattr("kernel_redteam.eval.report.charts.draw_all", lambda run, analysis: [])

    def make(cases=CASES, detectors=None, name="run", **settings):
        corpus = cases if isinstance(cases, Corpus) else Corpus(tuple(cases))
        return evaluate(detectors or toy_detectors(), corpus, out=tmp_path / name, **settings)

    return make


@pytest.fixture
def both_splits():
    return [
        *CASES,
        *(replace(c, id=f"d{c.id}", lineage=f"d{c.lineage}", twin=None, split=Split.DEV) for c in CASES),
    ]


@pytest.fixture
def case_data():
    def read(run):
        page = (run.path / "report.html").read_text("utf-8")
        return json.loads(re.search(r'id="case-data">(.*?)</script>', page, re.DOTALL)[1])

    return read


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda *words: (main([str(word) for word in words]), *capsys.readouterr())


@pytest.fixture(scope="session")
def script():
    def load(name):
        spec = importlib.util.spec_from_file_location(
            name, Path(__file__).parents[2] / "scripts" / f"{name}.py"
        )
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture(scope="module")
def chromium(script):
    """For one module at a time, since Playwright holds an event loop for as long as it runs."""
    pytest.importorskip("playwright")
    screenshot = script("screenshot")
    if not (program := screenshot.find_chromium()):
        pytest.skip("needs Chromium on PATH, or named in CHROMIUM")
    with screenshot.chromium(program) as browser:
        yield browser


@pytest.fixture
def visit(chromium):
    """Opens a page. None may raise, complain, run a stranger's script or ask for anything but pages."""
    context, faults = chromium.new_context(), []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda message: faults.append(message.text))
    context.on(
        "request", lambda r: r.url.startswith("data:") or r.is_navigation_request() or faults.append(r.url)
    )

    def open_(path, anchor="", width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(f"{path.as_uri()}#{anchor}" if anchor else path.as_uri())
        return page

    yield open_
    attacked = [page.url for page in context.pages if page.evaluate("window.attacked")]
    context.close()
    assert faults + attacked == []


@pytest.fixture
def follow_links():
    """Each link into the browser as (its text, the cases that it lists). Any other must have its target."""
    script = """() => {
      const seen = {};
      // Laying out the whole page again for each link would take most of the time.
      document.body.hidden = true;
      const found = [...document.querySelectorAll('a[href^="#"]')].flatMap((link) => {
        const text = (link.querySelector(".figure") ?? link).firstChild.textContent;
        if (!link.hash.startsWith("#cases?")) return document.querySelector(link.hash) ? [] : [[text, 0]];
        if (!(link.hash in seen)) {
          location.replace(link.hash);
          const opened = document.querySelector("#case h3");
          seen[link.hash] = opened ? document.querySelectorAll("#case-list button").length : 0;
        }
        return [[text, seen[link.hash]]];
      });
      document.body.hidden = false;
      return found;
    }"""
    return lambda page: page.evaluate(script)


@pytest.fixture
def fits_a_phone():
    def check(page):
        page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        beyond = "(all) => all.filter((e) => e.getBoundingClientRect().right > 390).map((e) => e.innerText)"
        assert page.locator("td").evaluate_all(beyond) == []
        for address, width in page.locator("img").evaluate_all(
            "(all) => all.map((e) => [e.currentSrc, e.width])"
        ):
            svg = base64.b64decode(address.partition(",")[2]).decode()
            scale = width / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
            assert width < 390 and scale * min(map(float, re.findall(r"font[^;]*?([\d.]+)px", svg))) >= 9

    return check


@pytest.fixture
def compile_latex(tmp_path):
    """Sets tables in an article with nothing but booktabs. None may fail, or stick out of the page."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")

    def check(tables):
        body = "".join(f"\\typeout{{{path.name}}}{path.read_text('utf-8')}\\clearpage\n" for path in tables)
        start = "\\documentclass{article}\\usepackage{booktabs}\\begin{document}\n"
        (tmp_path / "paper.ltx").write_text(f"{start}{body}\\end{{document}}\n", "utf-8")
        command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "-draftmode", "paper.ltx"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        faults = re.findall(r"^(?:!|Overfull|.*Float too large).*", done.stdout, re.MULTILINE)
        assert (faults, done.returncode) == ([], 0), done.stdout[-3000:]

    return check
