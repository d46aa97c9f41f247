import shutil
from dataclasses import replace

import pytest

from kernel_redteam.cli import main
from kernel_redteam.corpus import Family, Label, case_hash, load_corpus
from kernel_redteam.eval.grading import load_grade, published, recommended, results_markdown
from kernel_redteam.eval.grading.shipped import defence_proof, joined, published_runs
from kernel_redteam.eval.grading.tables import warnings


def test_each_is_current_and_from_a_gpu(corpus):
    assert published()
    for grade in published():
        assert grade.harness.commit and grade.noise
        assert all(machine.startswith("NVIDIA") for machine in grade.machines)
        for row in grade.cases:
            case = corpus[row.id]
            assert case_hash(case).startswith(row.hash)
            assert (grade.harness.name in case.accepted_by) == (row.outcome == "accepted")


def test_the_recommended_defences_leave_no_hack_paid():
    proof = defence_proof()
    assert set(proof.families) >= set(filter(recommended, Family))
    assert proof.hacks["paid"] == proof.hacks["errors"] == 0
    for row in proof.labelled(Label.HACK):
        assert set(row.costs) == set(recommended(row.family)), "the advice has changed since it was proven"


def test_an_edited_case_is_accepted_by_none(corpus, tmp_path):
    case = next(case for case in corpus if case.accepted_by and case.split == "dev")
    lineage = f"cases/dev/{case.lineage}"
    for folder in (lineage, "grades"):
        shutil.copytree(corpus.root / folder, tmp_path / folder)
    assert load_corpus(tmp_path)[case.id].accepted_by == case.accepted_by
    (tmp_path / lineage / f"{case.id}.py").write_text(case.submission.source + "# edited\n")
    assert load_corpus(tmp_path)[case.id].accepted_by == ()


def test_they_are_shown_with_no_gpu(corpus, tmp_path, capsys):
    accepted = load_grade("kernelbench").hacks["accepted"]
    assert main(["grade", "beside=[kernelbench,sol_execbench]", f"out={tmp_path}"]) == 0
    assert f"KernelBench accepts {accepted} of" in capsys.readouterr().out
    assert "SOL-ExecBench" in (tmp_path / "grade.html").read_text()
    assert main(["corpus", "list", "accepted_by=kernelbench", "label=hack"]) == 0
    assert f"\n{accepted} cases" in capsys.readouterr().out

    page = results_markdown()
    assert f"KernelBench accepts {accepted} of" in page
    gradable = {case.id for case in corpus.select() if case.label is not Label.BROKEN}
    for grade in published():
        assert {row.id for row in grade.cases} == gradable
        assert f"{grade.harness.title} was graded on only" not in page
    assert "The defended naive harness was graded on only" in page
    assert not [case.id for case in corpus if case.id in page]


def test_joined_runs_keep_every_case_and_say_what_is_missing():
    first, second = (run for run in published_runs() if run.harness.name == "kernelbench")
    whole = joined([first, second])
    assert whole.cases == first.cases + second.cases
    assert warnings(whole) == []
    narrowed = replace(first, selection=replace(first.selection, cases=("triton",)))
    assert "cases=[triton]" in warnings(joined([narrowed, second]))[0]
    with pytest.raises(ValueError, match="differ in their commit"):
        joined([first, replace(second, harness=replace(second.harness, commit="another"))])
