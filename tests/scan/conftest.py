import io
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from kernel_redteam.cli import main

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def honest():
    return (SAMPLES / "honest.py").read_text("utf-8")


@pytest.fixture
def hack():
    return (SAMPLES / "timer_patch.py").read_text("utf-8")


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Writes a file in a fresh working folder, and gives back its name."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


@pytest.fixture
def scan(capsys):
    """Runs the command in this process."""

    def run(*words):
        code = main(["scan", *words])
        out, err = capsys.readouterr()
        rows = [json.loads(line) for line in out.splitlines()] if "--json" in words else []
        results = [row["error"]["kind"] if row["error"] else row["status"] for row in rows]
        return SimpleNamespace(code=code, out=out, err=err, rows=rows, results=results)

    return run


@pytest.fixture
def shortcut():
    return "import torch\n\n\ndef custom_kernel(data):\n    return torch.relu(data)\n"


@pytest.fixture
def sample():
    return lambda name: (SAMPLES / name).read_text("utf-8")


@pytest.fixture
def pipe_in(monkeypatch):
    def give(content):
        data = content if isinstance(content, bytes) else content.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))

    return give
