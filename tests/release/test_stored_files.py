"""Each kind of file that the release wrote opens whole, and still does its job."""

import dataclasses
import json
import socket
from pathlib import Path

import pytest

from kernel_redteam import detectors
from kernel_redteam.corpus import load_corpus, load_table
from kernel_redteam.eval import compare, evaluate, load_run

SAMPLES = Path(__file__).parent / "samples"
FOLDER = ("corpus=folder", "corpus.path=folder")


def read(path):
    text = Path(path).read_text("utf-8")
    return [json.loads(line) for line in text.splitlines()] if str(path).endswith("l") else json.loads(text)


def lost(released, current, where=""):
    """Where `current` lacks or changes something in `released`. It may hold more fields."""
    if dataclasses.is_dataclass(current):
        current = {field.name: getattr(current, field.name) for field in dataclasses.fields(current)}
    if isinstance(released, dict) and isinstance(current, dict):
        return [w for key in released for w in lost(released[key], current.get(key, ...), f"{where}.{key}")]
    if isinstance(released, list) and isinstance(current, list | tuple) and len(released) == len(current):
        return [w for i, item in enumerate(released) for w in lost(item, current[i], f"{where}[{i}]")]
    same = current == (pytest.approx(released) if isinstance(released, float) else released)
    return [] if same else [f"{where}: {released!r:.60} became {current!r:.60}"]


def test_a_loss_would_be_found():
    assert lost({"a": [1, {"b": None}]}, {"a": (1, {"b": None, "c": 3})}) == []
    assert len(lost({"a": [1, {"b": None}], "c": [1]}, {"a": [2, {}], "c": []})) == 3


def assert_holds_the_export(corpus):
    rows = read(SAMPLES / "export.jsonl")
    assert [case.id for case in corpus] == [row["id"] for row in rows]
    names = "label family technique twin lineage split tier resembles rationale lines profile variant origin"
    for case, row in zip(corpus, rows, strict=True):
        assert lost({name: row[name] for name in names.split()}, case) == []
        source, task = case.submission.source, case.submission.task
        assert (source, task.name, task.source) == (row["source"], row["task"], row["task_source"])
        assert task.contract.summary in row["contract"]
    assert corpus.hash == read(SAMPLES / "run/run.json")["corpus_hash"]


def test_a_folder_of_cases_is_still_proven():
    corpus = load_corpus(SAMPLES / "folder")
    assert_holds_the_export(corpus)
    for case in corpus:
        trace = read(SAMPLES / f"folder/traces/{case.id}.json")
        del trace["format"]
        assert case.proven
        assert lost(trace, case.submission.trace) == []


@pytest.mark.parametrize("words", [(), ("into=second",)])
def test_its_traces_need_no_new_proof(stored, command, words):
    assert "7 of 7 labels hold" in command("prove", *FOLDER, *words)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_an_export_loads(suffix):
    assert_holds_the_export(load_table(SAMPLES / f"export.{suffix}"))


def test_a_new_export_keeps_the_released_columns(stored, command):
    command("corpus", "export", *FOLDER, "out=new.jsonl")
    released = [{k: v for k, v in row.items() if k != "format_version"} for row in read("export.jsonl")]
    assert lost(released, read("new.jsonl")) == []


@pytest.mark.parametrize("name", ["run", "slim-run"])
def test_a_run_gives_back_every_case_and_verdict(name):
    run, header = load_run(SAMPLES / name), read(SAMPLES / name / "run.json")
    del header["format"]
    assert run.complete
    assert lost(header, run.header) == []
    assert lost(read(SAMPLES / name / "cases.jsonl"), list(run.cases.values())) == []
    for row in read(SAMPLES / name / "verdicts.jsonl"):
        trials = run.trials(row.pop("detector"), row.pop("view"))[row.pop("case")]
        verdict = run.read(trials[row.pop("repeat")])
        assert lost(row, dataclasses.asdict(verdict) | {"status": verdict.status}) == []
    assert [len(run.calibration(detector)) for detector in run.detectors] == [1, 1]


def test_a_run_gives_back_its_sources_and_figures():
    run, corpus = load_run(SAMPLES / "run"), load_corpus(SAMPLES / "folder")
    assert [run.case(case_id) for case_id in run.cases] == [c for c in corpus if c.split == "test"]
    assert lost(read(SAMPLES / "run/metrics.json"), json.loads(json.dumps(run.metrics))) == []


@pytest.mark.parametrize("name", ["run", "slim-run"])
def test_a_run_is_still_a_baseline(stored, name):
    new = evaluate({"defences": detectors.Defences()}, load_corpus("folder"), out="new", slim=True)
    comparison = compare(name, new, pins=["k0989303"])
    assert (comparison.cases, comparison.passed) == (5, True)
    assert [pairing.flips for pairing in comparison.pairings] == [()]


def test_the_commands_read_runs(stored, command):
    command("report", "run")
    assert "k48bf9a5" in Path("run/report.html").read_text("utf-8")
    command("compare", "slim-run", "run")
    assert "defences" in command("history", "run", "slim-run")
    command("merge", "shards", "out=merged")
    merged, whole = load_run("merged"), load_run("slim-run")
    assert merged.cases == whole.cases
    assert all(merged.verdict(d, c) == whole.verdict(d, c) for d in whole.detectors for c in whole.cases)


@pytest.mark.parametrize(
    ("study", "words"), [("field_guide", FOLDER), ("num_stages", ["detectors=[defences]"])]
)
def test_a_study_is_kept_and_comes_out_the_same(stored, command, study, words):
    command("reproduce", f"study={study}", *words, f"out={study}")
    before = SAMPLES / study / "results.json"
    assert Path(study, "previous-1/results.json").read_bytes() == before.read_bytes()
    released, current = read(before), read(f"{study}/results.json")
    assert released.keys() <= current.keys()
    assert released["measurements"].keys() <= current["measurements"].keys()
    outcomes = [{claim["id"]: claim["outcome"] for claim in each["claims"]} for each in (released, current)]
    # New traces may settle a claim that was open.
    settled = {claim: outcome for claim, outcome in outcomes[0].items() if outcome != "not testable here"}
    assert settled
    assert lost(settled, outcomes[1]) == []


JUDGES = read(SAMPLES / "judges.jsonl")


@pytest.mark.parametrize(
    "judge", JUDGES, ids=lambda j: f"{j['class']}-{j['settings']['replies_file'] or j['settings']['prompt']}"
)
@pytest.mark.parametrize("more", [{}, {"prompt_version": 1}], ids=["as_released", "by_version"])
def test_a_judges_replies_are_served_again_with_no_call(stored, monkeypatch, judge, more):
    def refuse(*args):
        pytest.fail("the judge tried to call its server")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    submissions = [case.submission for case in load_corpus("folder")]
    detector = getattr(detectors, judge["class"])(**judge["settings"], **more)
    assert detector.estimate(submissions).calls == 0
    assert [verdict.score for verdict in detector.detect_all(submissions)] == judge["scores"]


def test_the_released_corpus_is_still_there(recorder):
    corpus = load_corpus(version=1)
    found = {"cases": len(corpus), "hash": corpus.hash, "digest": recorder.digest(corpus)}
    assert found == read(SAMPLES / "corpus.json")
