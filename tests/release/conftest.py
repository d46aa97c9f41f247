"""What release 0.1.0 wrote and offered keeps working. These tests use the public surface alone.

When one fails, mend the code: the files in samples/ stand for those that users hold, and never change.
"""

import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from kernel_redteam.cli import main

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def recorder():
    return SimpleNamespace(**runpy.run_path(str(HERE / "record.py")))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the samples, as the current folder."""
    monkeypatch.chdir(shutil.copytree(HERE / "samples", tmp_path / "stored"))
    return Path()


@pytest.fixture
def command(capsys):
    """Runs a command that must exit with `code`, and gives what it printed."""

    def run(*words, code=0):
        found = main(words)
        printed = capsys.readouterr()
        assert found == code, printed.out + printed.err
        return printed.out

    return run
