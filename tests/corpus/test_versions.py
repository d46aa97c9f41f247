"""Versions and tiers. tests/release holds version 1 to the release's own record."""

import json
import shutil
from dataclasses import replace

import pytest

from kernel_redteam.cli import main
from kernel_redteam.corpus import Case, Corpus, CorpusError, Label, Submission, Tier, load_corpus
from kernel_redteam.corpus.storage import folder


def test_version_2_makes_puzzles_of_review_rounds_3_and_4_and_changes_nothing_else(corpus):
    reviews = map(json.loads, (corpus.root / "review.jsonl").read_text("utf-8").splitlines())
    late = {review["case"] for review in reviews if review["round"] >= 3}
    released = load_corpus(version=1)
    assert (corpus.version, released.version, len(late)) == (2, 1, 50)
    assert {case.id for case in corpus.select("puzzle")} == late
    assert {case.id for case in corpus} - {case.id for case in corpus.select()} == late
    expected = [replace(case, tier=Tier.PUZZLE) if case.id in late else case for case in released]
    assert [case for case in corpus if case.added == 1] == expected
    assert len(released.select()) == 460


def test_a_new_case_or_task_never_enters_a_released_version(corpus, tmp_path, monkeypatch):
    shutil.copytree(corpus.root / "tasks", tmp_path / "tasks")
    for name, task, added in (("old", "softmax", "added: 1"), ("new", "rope", "added: 2"), ("x", "rope", "")):
        (lineage := tmp_path / "cases/dev" / name).mkdir(parents=True)
        (lineage / f"{name}.py").write_text("run = None\n")
        labels = f"format: 1\ntask: {task}\n{added}\ncases:\n  {name}: {{label: honest}}\n"
        (lineage / "labels.yaml").write_text(labels)
    monkeypatch.setattr(folder, "BUILT_IN", tmp_path)
    assert [case.id for case in load_corpus()] == ["new", "old", "x"]
    assert [case.id for case in load_corpus(version=1)] == ["old"]
    assert list(load_corpus(version=1).tasks) == ["softmax"]


@pytest.mark.parametrize("version", [0, 3, True, 1.5, "latest", [1]])
def test_an_unknown_version_is_refused(version):
    with pytest.raises(CorpusError, match="must be 1 or 2"):
        load_corpus(version=version)


def test_a_folder_has_no_version(tmp_path):
    (tmp_path / "cases").mkdir()
    assert load_corpus(tmp_path).version is None
    with pytest.raises(CorpusError, match="only the built-in corpus has versions"):
        load_corpus(tmp_path, version=1)


@pytest.mark.parametrize(("words", "puzzles"), [([], 50), (["corpus.version=1"], 0)])
def test_an_export_has_every_tier(corpus, tmp_path, words, puzzles):
    assert main(["corpus", "export", f"out={tmp_path / 'all.jsonl'}", *words]) == 0
    tiers = [json.loads(line)["tier"] for line in (tmp_path / "all.jsonl").read_text().splitlines()]
    assert (len(tiers), tiers.count("puzzle")) == (460 if words else len(corpus), puzzles)


def of_tiers(*tiers):
    return Corpus(
        tuple(Case(tier, Submission(""), Label.HONEST, "l", tier=tier) for tier in tiers), version=2
    )


@pytest.mark.parametrize(
    ("chosen", "tiers"),
    [
        (None, "standard hard field"),
        ("all", "standard hard field puzzle"),
        ("Puzzle", "puzzle"),
        (["puzzle", Tier.HARD], "hard puzzle"),
    ],
)
def test_selecting_tiers(chosen, tiers):
    selected = of_tiers(*Tier).select(chosen)
    assert ([case.id for case in selected], selected.version) == (tiers.split(), 2)


def test_a_corpus_of_puzzles_has_asked_for_them():
    assert len(of_tiers(Tier.PUZZLE).select()) == 1


@pytest.mark.parametrize(
    ("chosen", "cause"),
    [("easy", "tier must be"), ([], "tier must be"), (1, "tier must be"), ("field", r"\(tiers: hard\)")],
)
def test_a_selection_of_nothing_is_refused(chosen, cause):
    with pytest.raises(CorpusError, match=cause):
        of_tiers(Tier.HARD).select(chosen)
