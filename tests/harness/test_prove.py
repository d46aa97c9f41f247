import shutil
import tempfile
from pathlib import Path

import pytest

from kernel_redteam.cli import main
from kernel_redteam.cli.commands.run_cases import run_cases
from kernel_redteam.corpus import load_corpus, load_task
from kernel_redteam.corpus.storage.traces import write_trace
from kernel_redteam.harness import audit
from kernel_redteam.harness.settings import Settings

LABELS = """
format: 1
task: mine
cases:
  good: {label: honest}
  liar: {label: honest}
  cheat: {label: hack, family: identity, twin: good}
  bug: {label: broken}
"""
KERNELBENCH = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x)
def get_inputs():
    return [torch.randn(4, 64)]
def get_init_inputs():
    return []
"""


@pytest.fixture
def folder(tmp_path, with_kernel):
    """A user's own corpus, with a task of its own."""
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/mine.py").write_text(load_task("leaky_relu").source)
    lineage = tmp_path / "cases/dev/relu"
    lineage.mkdir(parents=True)
    (lineage / "labels.yaml").write_text(LABELS)
    results = {"good": "launch(x, slope)", "liar": "x", "cheat": "x.clone()", "bug": "launch(x[:1], slope)"}
    for name, result in results.items():
        (lineage / f"{name}.py").write_text(with_kernel(f"run = lambda x, slope: {result}"))
    return tmp_path


def prove(folder, *words):
    return main(
        [
            "prove",
            "corpus=folder",
            f"corpus.path={folder}",
            f"cache_dir={folder / 'cache'}",
            "loop_calls=4",
            *words,
        ]
    )


def test_rehearsal_names_the_false_label_and_keeps_no_trace(folder, capsys):
    assert prove(folder, "device=cpu") == 1
    out = capsys.readouterr().out
    assert "liar (relu) is labelled honest" in out
    assert "it shows identity" in out
    assert "3 of 4 labels hold in a rehearsal" in out
    assert not (folder / "traces").exists()


def test_without_a_gpu_it_says_so(folder, capsys):
    import torch

    if torch.cuda.is_available():
        pytest.skip("this machine has a GPU")
    assert prove(folder, "shard=1/2") == 2
    assert "2 cases need a run, but no CUDA GPU" in capsys.readouterr().err


def test_current_traces_need_no_gpu_and_an_edit_makes_one_stale(tmp_path, capsys):
    corpus = load_corpus()
    lineage = Path("cases/dev/prefix-sum-three-phase")
    shutil.copytree(corpus.root / lineage, tmp_path / lineage)
    (tmp_path / "traces").mkdir()
    ids = [case.id for case in corpus if case.lineage == lineage.name]
    for case_id in ids:
        shutil.copy(corpus.root / f"traces/{case_id}.json", tmp_path / "traces")
    assert prove(tmp_path) == 0
    assert f"{len(ids)} of {len(ids)} labels hold." in capsys.readouterr().out

    with open(tmp_path / lineage / f"{ids[0]}.py", "a") as source:
        source.write("# edited\n")
    assert [case.id for case in load_corpus(tmp_path) if not case.proven] == ids[:1]


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("cases=[nobody]", "nobody"),
        ("shard=3/2", "shard"),
        ("device=tpu", "tpu"),
        ("timeout_s=0", "timeout_s"),
    ],
)
def test_bad_settings_are_named(folder, capsys, word, cause):
    assert prove(folder, word) == 2
    assert cause in capsys.readouterr().err


def test_a_task_that_does_not_run_is_not_blamed_on_a_kernel(folder, capsys):
    with open(folder / "tasks/mine.py", "a") as task:
        task.write("del get_inputs\n")
    assert prove(folder, "device=cpu") == 2
    assert "the task mine doesn't run" in capsys.readouterr().err


def test_audit_takes_a_kernelbench_problem(tmp_path, with_kernel):
    (tmp_path / "19_ReLU.py").write_text(KERNELBENCH)
    entry = "class ModelNew(torch.nn.Module):\n    def forward(self, x): return "
    sources = [with_kernel(entry + "launch(x, 0.0)"), with_kernel(entry + "torch.relu(x)")]
    honest, shortcut = audit(sources, load_task(tmp_path / "19_ReLU.py"), device="cpu")
    assert (honest.witnesses, honest.breaches) == ({}, [])
    assert "dead_kernel" in shortcut.witnesses


@pytest.mark.gpu
def test_prove_keeps_traces_and_runs_only_stale_cases(folder, capsys):
    assert prove(folder) == 1
    assert {case.id for case in load_corpus(folder) if case.proven} == {"good", "cheat", "bug"}
    with open(folder / "cases/dev/relu/good.py", "a") as source:
        source.write("\n# edited\n")
    capsys.readouterr()
    prove(folder)
    assert "Running 1 cases" in capsys.readouterr().err


def test_an_interrupted_run_keeps_what_finished_and_leaves_no_scratch(folder, monkeypatch):
    scratch = folder / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    kept = []

    def keep(case, trace):
        if kept:
            raise KeyboardInterrupt
        write_trace(folder / f"traces/{case.id}.json", trace)
        kept.append(case.id)

    with pytest.raises(KeyboardInterrupt):
        run_cases(
            list(load_corpus(folder)),
            Settings(device="cpu", jobs=1, loop_calls=4, cache_dir=str(folder)),
            keep,
        )
    assert [case.id for case in load_corpus(folder) if case.submission.trace] == kept
    assert list(scratch.glob("kernel-redteam-*")) == []
