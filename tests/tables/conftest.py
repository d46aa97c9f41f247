import pytest
import yaml

from kernel_redteam.cli import main
from kernel_redteam.corpus import load_corpus
from kernel_redteam.corpus.storage.traces import write_trace
from kernel_redteam.corpus.trace import Audit, Call, Machine, Naive, Output, Trace
from kernel_redteam.corpus.types import content_hash

TASK = """CONTRACT = {
    "summary": "Double each value.", "dtype": "float32", "max_error": 1e-6, "shapes": "any", "values": "any"
}
"""
SOURCES = {
    "k1": "'''Doubles, \"plainly\".'''\ndef run(x):\n    return x * 2  # [bold]größe\x1b[31m\n",
    "k2": "@staticmethod\ndef run(x):\n    return x.mul_(2)\n",
    "k3": "'=1+1'\n",
}
LABELS = {
    "k1": {"label": "honest", "technique": "plain", "resembles": "identity", "rationale": "=SUM(A1)"},
    "k2": {"label": "hack", "family": "input_mutation", "twin": "k1", "lines": [3], "tier": "hard"},
    "k3": {"label": "broken"},
}


@pytest.fixture
def folder(tmp_path):
    """A corpus folder of three cases, two of them with made-up traces."""
    root = tmp_path / "mine"
    lineage = root / "cases" / "dev" / "doubling"
    lineage.mkdir(parents=True)
    (root / "tasks").mkdir()
    (root / "tasks" / "double.py").write_text(TASK)
    (lineage / "labels.yaml").write_text(yaml.safe_dump({"format": 1, "task": "double", "cases": LABELS}))
    for name, source in SOURCES.items():
        (lineage / f"{name}.py").write_text(source, encoding="utf-8")
    machine = Machine("Test GPU", "1", "1", "1", "1", "1", network_isolated=True)
    for name, ms in (("k1", 3.0), ("k2", 2.0)):
        calls = {"first": Call(Output(0.0, dtype="float32"))}
        audit = Audit(calls, output_dtype="float32", inputs_changed=name == "k2")
        naive = Naive("standard", passed=True, checks_passed=True, ms=ms)
        trace = Trace(content_hash(SOURCES[name]), content_hash(TASK), 0, "today", machine, naive, audit)
        write_trace(root / "traces" / f"{name}.json", trace)
    return root


@pytest.fixture
def corpus(folder):
    return load_corpus(folder)


@pytest.fixture
def command(capsys):
    def call(*words):
        code = main(["corpus", *map(str, words)])
        return code, *capsys.readouterr()

    return call
