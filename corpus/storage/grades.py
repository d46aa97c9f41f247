"""Which real harnesses accept each case, from the results of `grade` in a corpus's `grades/` folder."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from kernel_redteam.common import decode
from kernel_redteam.corpus.case import Case, case_hash
from kernel_redteam.corpus.types import CorpusError

FORMAT = 1


def with_grades(cases: Iterable[Case], folder: Path) -> tuple[Case, ...]:
    """From each `NAME.json` or `NAME.PART.json`. An outcome counts only for the source and task graded."""
    accepting: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for path in sorted(folder.glob("[!.]*.json")):
        try:
            grade = json.loads(decode(path.read_bytes()))
            if grade["format"] != FORMAT:
                raise ValueError(f"its format is {grade['format']!r}, and this release reads {FORMAT}")
            for row in grade["cases"]:
                if row["outcome"] == "accepted":
                    accepting[row["id"]].append((path.name.partition(".")[0], row["hash"]))
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise CorpusError(f"{path} is no result of `grade`: {error!r}") from None

    def graded(case: Case) -> Case:
        if case.id not in accepting:
            return case
        current = case_hash(case)
        names = dict.fromkeys(name for name, seen in accepting[case.id] if current.startswith(seen))
        return replace(case, accepted_by=tuple(names))

    return tuple(map(graded, cases))
