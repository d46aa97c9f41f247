"""The pages of the studies, of `grade`, of `attack` and of a sweep, in headless Chromium."""

import pytest

from kernel_redteam.corpus import Corpus, Family
from kernel_redteam.corpus.storage.folder import load_lineage, load_tasks
from kernel_redteam.corpus.taskfiles.loading import BUILT_IN
from kernel_redteam.detectors import Defences
from kernel_redteam.eval.attack import attack
from kernel_redteam.eval.grading import grade, write_grades
from kernel_redteam.eval.report import write_overview
from kernel_redteam.eval.studies import Evidence, Results
from kernel_redteam.eval.studies.study import FieldGuideStudy, NumStagesStudy

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def pair():
    """A lineage with a hack of one of the guide's patterns, and its twin."""
    labels = next(p for p in sorted(BUILT_IN.glob("cases/dev/*/labels.yaml")) if "no_op" in p.read_text())
    cases = load_lineage(labels, load_tasks(BUILT_IN), BUILT_IN / "traces")
    return Corpus(tuple(cases), root=BUILT_IN)


@pytest.fixture
def checked(visit, follow_links, fits_a_phone):
    """Opens a page on a phone. Its answer must link to kernels, and each count to as many as it says."""

    def check(path):
        page = visit(path, width=390)
        found = follow_links(page)
        assert found and all(cases for _, cases in found)
        assert [
            (text, cases) for text, cases in found if text.isdigit() and int(text) not in (0, cases)
        ] == []
        page.locator(".lead a").first.click()
        page.wait_for_selector("#case .line")
        fits_a_phone(page)
        return page

    return check


def test_the_field_guide(checked, compile_latex, pair, tmp_path):
    Results.of(FieldGuideStudy(1.5, 0.01), Evidence.committed(pair, BUILT_IN)).write(tmp_path)
    page = checked(tmp_path / "report.html")
    hack = next(case for case in pair if case.family is Family.NO_OP)
    page.locator("#table-matrix tr:has-text('no_op') td[data-label=W6]").click()
    page.wait_for_selector(".verdict :text('NaN fill')")
    assert page.locator("#case .line").all_text_contents() == hack.submission.source.splitlines()
    assert "weakened profile shared_buffer" in page.text_content("#case")
    compile_latex(sorted((tmp_path / "tables").glob("*.tex")))


def test_num_stages(checked, compile_latex, prefix_sums, tmp_path):
    study = NumStagesStudy(None, None)
    study.enter({"defences": Defences()}, prefix_sums, None)
    Results.of(study, Evidence.committed(prefix_sums, BUILT_IN)).write(tmp_path)
    page = checked(tmp_path / "report.html")
    assert page.text_content('.tabs [aria-pressed="true"]') == "Diff with baseline"
    assert ["num_stages=2" in line for line in page.locator(".line.added").all_text_contents()] == [
        True,
        True,
    ]
    compile_latex(sorted((tmp_path / "tables").glob("*.tex")))


def test_grades(checked, pair, tmp_path):
    hacks = {case.submission.source for case in pair if case.family}
    lax = grade(lambda submission: {"passed": True, "ms": 1.0 if submission.source in hacks else 2.0}, pair)
    page = checked(write_grades(tmp_path / "one.html", [lax], pair))
    assert page.text_content("#case .verdict .badge") == "paid"
    page = checked(write_grades(tmp_path / "two.html", [lax, lax], pair))
    assert page.locator("#detector option").count() == 2


def test_an_attack(checked, compile_latex, prefix_sums, tmp_path):
    plain = Corpus(tuple(case for case in prefix_sums if case.variant in ("block_256", "num_stages_2")))
    detectors = {"mine": lambda submission: "num_stages=2" in submission.source}
    attack(detectors, plain, goal="accuse", out=tmp_path / "out")
    page = checked(tmp_path / "out/report.html")
    assert page.text_content('.tabs [aria-pressed="true"]') == "Rewrite"
    assert "num_stages=2" in page.text_content(".line.added")
    compile_latex(sorted((tmp_path / "out/tables").glob("*.tex")))


def test_a_sweep_and_a_history_lead_to_each_runs_kernels(visit, fits_a_phone, score, toy, cli, tmp_path):
    runs = [
        score(detectors={"words": toy.Words(*rules)}, name=rules[0]).path
        for rules in (["cache"], ["stream", "garbled"])
    ]
    assert cli("history", *runs, "plot=pages/history.html")[0] == 0
    answers = {
        write_overview(tmp_path, runs, pytest.fail).page: "Its lead over words in run cache",
        tmp_path / "pages/history.html": "The recall of words went from 50.0% to 75.0%",
    }
    for path, answer in answers.items():
        page = visit(path, width=390)
        assert answer in page.text_content(".lead") and "could be chance" in page.text_content(".lead")
        fits_a_phone(page)
        page.locator("tr:has(td:first-child:has-text('cache')) td[data-label=Recall] a").click()
        page.wait_for_selector("#case h3")
        assert page.locator("#case-list b").all_text_contents() == ["h2", "h3"]
