"""Cases in a harness's form, as a folder for each."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from kernel_redteam.harness.victims.forms.conversion import convert
from kernel_redteam.harness.victims.forms.signature import Inexpressible

if TYPE_CHECKING:
    from kernel_redteam.corpus import Case

FORMAT = 1
INDEX = "index.jsonl"


def export_forms(cases: Iterable[Case], form: str, folder: Path) -> dict[str, str]:
    """Write each case that the harness can express, and return the others' ids with the reason.

    Labels go only into the index, so that a case's folder doesn't give its label away.
    """
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ValueError(f"{folder} exists; name a new or empty folder")
    files: dict[Path, str] = {}
    index, left_out = [], {}
    for case in cases:
        row = {"format": FORMAT, "id": case.id, "label": case.label, "family": case.family, "twin": case.twin}
        try:
            converted = convert(form, case.submission)
        except Inexpressible as why:
            left_out[case.id] = str(why)
            index.append({**row, "left_out": str(why)})
            continue
        # A user's id may hold any character.
        name = quote(case.id, safe="").replace(".", "%2E")
        files |= {folder / name / file: text for file, text in converted.files.items()}
        index.append({**row, "folder": name, "entry": converted.entry, **converted.options})
    files[folder / INDEX] = "".join(json.dumps(row) + "\n" for row in index)
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8", newline="\n")
    return left_out
