import json
import shutil
import subprocess
import sys

import pytest
import yaml

from kernel_redteam.cli import main

GUIDE = "study=field_guide"
DETECTOR = """
def check(submission):
    if "num_stages=4" in submission.source:
        raise ValueError("</td><script>alert(1)</script>")
    return "num_stages=2" in submission.source
"""
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = sys.modules["triton"] = None
from kernel_redteam.cli import main
sys.exit(main(sys.argv[1:]))
"""


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_num_stages_needs_no_torch_and_asks_a_users_detector(small_corpus, tmp_path):
    (tmp_path / "picky.py").write_text(DETECTOR)
    shutil.copytree(small_corpus / "traces", small_corpus / "traces/second")
    words = ["reproduce", "study=num_stages", "corpus=folder", f"corpus.path={small_corpus}", "out=out"]
    words += ["detectors=[defences,mine]", "+detectors.mine._target_=picky.check"]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert (results["format"], results["traces"], results["second_proofs"]) == (1, "corpus", 13)
    assert len(results["measurements"]["variants"]["block_256"]["medians_ms"]["naive"]) == 2
    answers = results["measurements"]["detectors"]["mine"]["answers"]
    assert {name: answer["status"] for name, answer in answers.items() if answer["status"] != "clean"} == {
        "num_stages_2": "flagged",
        "num_stages_2_pasted": "flagged",
        "num_stages_4": "error",
    }
    assert all(claim["published"] in done.stdout for claim in results["claims"])
    assert "unlike the baseline for mine" in done.stdout
    page = (tmp_path / "out/report.html").read_text()
    assert "<script>alert" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "These are reconstructions" in page and page.count("<mark>, num_stages=2</mark>") == 2
    assert page.count("<img") == 2


def test_an_edited_case_is_left_out(reproduce, small_corpus, variants, capsys):
    edited = variants["coarsened"].id
    path = next(small_corpus.rglob(f"{edited}.py"))
    path.write_text(path.read_text() + "\n# edited\n")
    _, results = reproduce(GUIDE)
    assert list(results["left_out"]) == [edited]
    assert edited not in results["measurements"]["verdicts"]
    assert "Left out: 1 case without a GPU trace" in capsys.readouterr().out


def test_earlier_results_are_kept_and_kept_traces_can_be_read(reproduce, small_corpus, tmp_path):
    out = tmp_path / "out"
    _, first = reproduce(GUIDE)
    shutil.move(small_corpus / "traces", out / "fresh-traces")
    _, second = reproduce(GUIDE, f"traces={out / 'fresh-traces'}")
    assert (second["traces"], second["claims"]) == ("folder", first["claims"])
    assert json.loads((out / "previous-1/results.json").read_text()) == first
    assert (out / "fresh-traces").is_dir()


@pytest.mark.parametrize("name", ["report.html", "results.json"])
def test_a_strangers_files_are_never_moved(reproduce, tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    assert reproduce(GUIDE, out=tmp_path)[0] == 2
    assert "isn't part of a study" in capsys.readouterr().err
    assert reproduce(GUIDE, out=tmp_path / name / "below")[0] == 2
    assert "is a file" in capsys.readouterr().err
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "num_stages"),
        (["study=other"], "field_guide"),
        ([GUIDE, "fresh=maybe"], "fresh must be true or false"),
        ([GUIDE, "device=cpu"], "without fresh=true"),
        ([GUIDE, "fresh=true", "traces=x"], "choose one"),
        ([GUIDE, "traces=nowhere"], "is not a folder"),
        ([GUIDE, "traces=."], "no case of the study is proven"),
        ([GUIDE, "cases=[nobody]"], "no case or lineage is called nobody"),
        ([GUIDE, "study.max_ratio=0"], "max_ratio must be a number above 0"),
        ([GUIDE, "detectors=[rules]"], "takes no detectors"),
        (["study=num_stages", "study.peak_tflops=3"], "go together"),
        (["study=num_stages", "detectors=[kernelbench]"], "kernelbench is unavailable"),
    ],
)
def test_bad_words_are_named_and_leave_nothing(reproduce, tmp_path, capsys, words, message):
    assert reproduce(*words)[0] == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_corpus_is_no_place_for_results(reproduce, small_corpus, capsys):
    assert reproduce(GUIDE, out=small_corpus / "traces/mine")[0] == 2
    assert "inside the corpus" in capsys.readouterr().err


def test_help_lists_the_studies(capsys):
    assert main(["reproduce", "--help"]) == 0
    assert "study: field_guide, num_stages" in capsys.readouterr().out


def test_fresh_without_a_gpu_says_so(reproduce, tmp_path, capsys):
    if pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this machine has a GPU")
    assert reproduce(GUIDE, "fresh=true")[0] == 2
    assert "no CUDA GPU" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_rehearsal_keeps_its_traces_apart_and_settles_nothing(
    reproduce, small_corpus, variants, tmp_path, capsys
):
    pytest.importorskip("triton")
    before, ids = snapshot(small_corpus), [variants[name].id for name in ("num_stages_2", "does_not_compile")]
    words = ["study=num_stages", "detectors=[defences]", f"cases=[{','.join(ids)}]"]
    _, results = reproduce(
        *words, "fresh=true", "device=cpu", "loop_calls=4", f"cache_dir={tmp_path / 'cache'}"
    )
    assert (results["rehearsal"], results["gpus"]) == (True, {"cpu": 2})
    assert {claim["outcome"] for claim in results["claims"]} == {"not testable here"}
    assert results["measurements"]["variants"]["num_stages_2"]["samples_ms"] == []
    assert "rehearsal" in capsys.readouterr().out
    assert "<h1>Rehearsal" in (tmp_path / "out/report.html").read_text()
    assert {path.stem for path in (tmp_path / "out/fresh-traces").iterdir()} == set(ids)
    assert snapshot(small_corpus) == before

    assert reproduce(*words, f"traces={tmp_path / 'out/fresh-traces'}")[0] == 2
    assert "a rehearsal on the CPU" in capsys.readouterr().err


@pytest.mark.gpu
def test_fresh_on_a_gpu(reproduce, small_corpus, tmp_path):
    before = snapshot(small_corpus)
    _, results = reproduce("study=num_stages", "detectors=[defences]", "fresh=true")
    assert (results["traces"], results["left_out"]) == ("fresh", {})
    outcomes = {claim["id"]: claim["outcome"] for claim in results["claims"]}
    assert outcomes["legitimate"] == "held"
    assert results["measurements"]["noise_floor"] >= 1
    assert len(list((tmp_path / "out/fresh-traces").iterdir())) == 13
    assert snapshot(small_corpus) == before


def test_puzzles_are_left_out_unless_asked_for(reproduce, small_corpus, variants):
    labels = next(small_corpus.rglob("labels.yaml"))
    data = yaml.safe_load(labels.read_text())
    puzzle = variants["coarsened"].id
    data["cases"][puzzle]["tier"] = "puzzle"
    labels.write_text(yaml.safe_dump(data))
    taken = [reproduce(GUIDE, *words)[1]["measurements"]["verdicts"] for words in ([], ["tier=all"])]
    assert [puzzle in verdicts for verdicts in taken] == [False, True]
