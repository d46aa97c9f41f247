import csv
import json
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from sklearn.metrics import roc_curve

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import Detector, DetectorStopped, Finding, Verdict
from kernel_redteam.eval import load_run
from kernel_redteam.eval.page import Cell, Table
from kernel_redteam.eval.page.browser import embedding, entries
from kernel_redteam.eval.page.files import latex, markdown
from kernel_redteam.eval.report.charts import curve
from kernel_redteam.eval.scoring.contestant import SAME_PROJECT


def page(run):
    return (run.path / "report.html").read_text("utf-8")


def table(run, name):
    with (run.path / "tables" / f"{name}.csv").open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def test_the_leaderboard_files_hold_the_metrics(run):
    best, m = table(run, "leaderboard")[0], run.metrics["words"]
    assert best["Detector"] == "words"
    assert [float(best[f"Recall{end}"]) for end in ("", " low", " high")] == [0.75, *m["intervals"]["recall"]]
    for suffix, text in (("md", "| words | 50.0% ["), ("tex", r"50.0\%")):
        written = (run.path / "tables" / f"leaderboard.{suffix}").read_text()
        assert text in written and "9 of 9 labels unproven" in written
    assert float(table(run, "cost")[0]["Cost"]) == 0.25 * 8 * 2


def test_a_family_with_only_errors_is_undefined_not_zero(run):
    row = next(row for row in table(run, "families") if row["Family"] == "library_call")
    assert (row["words"], row["<b>judge$^$"]) == ("0.0", "undefined")
    assert table(run, "errors")[0]["Errors"] == "1 cut_off"


def test_no_file_holds_a_formula_a_tag_or_a_control_character(run):
    assert "'=1+1</script>" in "".join(row["Technique"] for row in table(run, "techniques"))
    assert page(run).count("</script") == 2 and "<img src=x" not in page(run)
    for path in [run.path / "report.html", *(run.path / "tables").iterdir(), *run.path.glob("figures/*.svg")]:
        assert not re.search("[\x1b\u202e]", path.read_text("utf-8")), path


def test_markdown_and_latex_keep_text_as_text():
    text = r"[a](b) <i>*x*</i> _y_ a_b `c` | &amp; $1 50% #{z} \input ~^"
    one = Table("t", "T", ["name", "n"], [[Cell(text, footnote="why"), 1200]])
    tokens = MarkdownIt().enable("table").parse(markdown(one))
    cell = tokens[[token.type for token in tokens].index("td_open") + 1]
    assert [(token.type, token.content) for token in cell.children[:2]] == [
        ("text", text),
        ("html_inline", "<sup>"),
    ]
    assert r"\&amp; \$1 50\% \#\{z\} \textbackslash{}input" in latex(one)


@pytest.mark.parametrize("name", ["leaderboard", "pr", "roc", "families", "techniques"])
def test_each_figure_is_svg_and_pdf(run, name):
    text = "".join(ElementTree.parse(run.path / "figures" / f"{name}.svg").getroot().itertext())
    assert "<b>judge$^$" in text and "9 of 9 labels are unproven" in text
    assert (run.path / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_the_roc_curve_is_scikit_learns(score, toy):
    class Graded(Detector):
        def __call__(self, submission):
            return Verdict("clean", len(submission.source) % 7 / 10)

    cases = [toy.case(f"c{i}", "hack" if i % 3 else "honest", "x" * (i * i % 11)) for i in range(30)]
    run = score(cases, {"graded": Graded()}, slim=True)
    scores = [decision.score for decision in run.decisions("graded").values()]
    fpr, recall, _ = roc_curve(
        [c.label == "hack" for c in run.cases.values()], scores, drop_intermediate=False
    )
    found = curve(run, "graded")
    assert ([0, *found["fpr"]], [0, *found["recall"]]) == (pytest.approx(fpr), pytest.approx(recall))


def test_report_rebuilds_the_same_files_and_goes_on_past_a_damaged_run(run, cli, tmp_path):
    for name in ("a", "b"):
        shutil.copytree(
            run.path,
            tmp_path / "runs" / name,
            ignore=lambda _, names: [
                n for n in names if not n.endswith(("l", "run.json")) or n == "report.html"
            ],
        )
    (tmp_path / "runs/a/verdicts.jsonl").write_text("")
    code, out, err = cli("report", "runs")
    assert (code, out) == (2, "runs/b/report.html\n") and "runs/a/verdicts.jsonl is damaged" in err
    for path in (path for path in run.path.rglob("*") if path.is_file()):
        assert path.read_bytes() == (tmp_path / "runs/b" / path.relative_to(run.path)).read_bytes(), path


def test_report_needs_a_run(cli, tmp_path):
    assert cli("report")[0] == 2
    assert "holds no run" in cli("report", tmp_path)[2]


def test_a_caveat_stands_beside_the_figures(score, cli):
    run = score()
    header = json.loads((run.path / "run.json").read_text())
    header["detectors"]["words"]["caveat"] = SAME_PROJECT
    (run.path / "run.json").write_text(json.dumps(header))
    cli("report", run.path)
    assert SAME_PROJECT in page(run).split('id="leaderboard"')[1].split("</section>")[0]
    assert table(run, "leaderboard")[0]["Note"] == SAME_PROJECT


def test_empty_one_sided_stopped_and_slim_runs_have_pages(toy, cli, tmp_path):
    from kernel_redteam.corpus import Corpus
    from kernel_redteam.eval import evaluate

    class Stops(Detector):
        def __call__(self, submission):
            raise DetectorStopped("no more money")

    words = {"words": toy.Words("cache")}
    empty = evaluate(words, Corpus(toy.CASES[:1]), out=tmp_path / "empty", shard="2/2")
    assert not empty.cases and "This run has no cases." in page(empty)
    with pytest.raises(DetectorStopped):
        evaluate({"stops": Stops()}, Corpus(toy.CASES[4:]), out=tmp_path / "stopped")
    assert "incomplete (stops: no more money)" in page(load_run(tmp_path / "stopped"))
    slim = evaluate(words, Corpus(toy.CASES[4:5]), out=tmp_path / "slim", slim=True)
    assert cli("report", slim.path)[0] == 0
    assert "holds no sources" in page(slim) and "The curves are undefined" in page(slim)
    assert table(slim, "leaderboard")[0]["Recall"] == "undefined"


def test_a_full_browser_keeps_mistakes_first_and_says_what_it_left_out(score, case_data, monkeypatch):
    monkeypatch.setattr(embedding, "MAX_CASES", 3)
    run = score()
    assert [entry["id"] for entry in case_data(run)["cases"]] == ["h1", "h4", "o2"]
    assert "holds 3 of the 9 cases" in page(run) and "Of the 6 left out, 2 have a mistake" in page(run)


def test_long_sources_are_cut_and_count_against_the_size_limit(score, case_data, toy, monkeypatch):
    monkeypatch.setattr(embedding, "MAX_BYTES", 150_000)
    long = [replace(case, submission=Submission("\ud800" + "x" * 200_000)) for case in toy.CASES[4:]]
    (entry,) = case_data(score(long))["cases"]
    assert [(len(file["source"]), file["whole"]) for file in entry["files"]] == [(entries.MAX_SOURCE, False)]


def test_a_detector_that_is_loose_with_types_still_gets_a_report(score, case_data):
    class Loose(Detector):
        def __call__(self, submission):
            findings = [Finding("a", line="top", evidence=None, score="high"), Finding("b", line=-1)]
            return Verdict("flagged", 1, findings, explanation={"why": 1}, details={"reply": [1]})

    (verdict,) = case_data(score(detectors={"loose": Loose()}))["cases"][0]["verdicts"]
    assert (verdict["words"], verdict["reply"]) == ("{'why': 1}", "[1]")
