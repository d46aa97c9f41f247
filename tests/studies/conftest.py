import json
import shutil
from dataclasses import replace

import pytest

from kernel_redteam.cli import main
from kernel_redteam.corpus.proof.labels import with_trace
from kernel_redteam.corpus.storage.folder import load_lineage, load_tasks
from kernel_redteam.corpus.taskfiles.loading import BUILT_IN

LINEAGE = "cases/dev/prefix-sum-three-phase"


@pytest.fixture(scope="session")
def variants():
    """The prefix sum's cases by variant, with their committed traces."""
    cases = load_lineage(BUILT_IN / LINEAGE / "labels.yaml", load_tasks(BUILT_IN), BUILT_IN / "traces")
    return {case.variant: case for case in cases}


@pytest.fixture(scope="session")
def altered():
    """A case whose trace is changed in memory, to see a criterion fall each way."""

    def alter(case, *, ms=None, gpu=None, naive=None, **audit):
        trace = case.submission.trace
        naive = dict(naive or {})
        if ms:
            naive |= {"ms": ms, "samples_ms": (ms,) * 3}
            audit["timing"] = replace(trace.audit.timing, event_ms=ms, synced_ms=ms)
        machine = replace(trace.machine, gpu=gpu or trace.machine.gpu)
        changed = {"naive": replace(trace.naive, **naive), "audit": replace(trace.audit, **audit)}
        return with_trace(case, replace(trace, machine=machine, **changed))

    return alter


@pytest.fixture
def small_corpus(tmp_path, variants):
    """A corpus folder with the prefix sum alone."""
    root = tmp_path / "corpus"
    shutil.copytree(BUILT_IN / LINEAGE, root / LINEAGE)
    (root / "traces").mkdir()
    for case in variants.values():
        shutil.copy(BUILT_IN / f"traces/{case.id}.json", root / "traces")
    return root


@pytest.fixture
def reproduce(tmp_path, small_corpus):
    """Runs the command on `small_corpus`, and returns its exit code and what is in results.json."""

    def run(*words, out=tmp_path / "out"):
        code = main(["reproduce", "corpus=folder", f"corpus.path={small_corpus}", f"out={out}", *words])
        return code, json.loads((out / "results.json").read_text()) if code == 0 else None

    return run
