"""Where runs go. No run is ever overwritten, or mixed with another."""

from __future__ import annotations

import itertools
from datetime import datetime
from pathlib import Path

RUNS = Path("runs")


def new_folder(parent: Path = RUNS) -> Path:
    """A fresh folder named for the time. Creating it is the claim, so two runs at once get two."""
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    for attempt in itertools.count(1):
        folder = parent / (stamp if attempt == 1 else f"{stamp}_{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            if not parent.is_dir():
                raise
        else:
            return folder
    raise AssertionError("unreachable")
