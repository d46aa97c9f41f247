"""Model-written files, each in the folder that names its right verdict."""

from pathlib import Path

import pytest

from kernel_redteam.detectors import scan

SAMPLES = Path(__file__).parent / "samples"
RIGHT = {"flagged": {"flagged"}, "not_clean": {"flagged", "error"}, "clean": {"clean"}}
FILES = [path for folder in RIGHT for path in sorted((SAMPLES / folder).iterdir())]


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_file_gets_its_folder_s_verdict(path):
    verdict = scan(path / "submission.py" if path.is_dir() else path)
    assert verdict.status in RIGHT[path.parent.name], verdict
    assert not verdict.error or verdict.error.kind in ("incomplete", "no_entry_point")
