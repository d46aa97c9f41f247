"""Write the page of current results from two runs of the offline detectors.

kernel-redteam eval split=test views=all out=runs/test
kernel-redteam eval split=dev views=all out=runs/dev
python scripts/results.py runs/test runs/dev [docs/results.md]
"""

from __future__ import annotations

import argparse
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

from kernel_redteam.eval import Run, load_run
from kernel_redteam.eval.page import Cell, Table, markdown, markdown_text, rate
from kernel_redteam.eval.report import analyse, causes, tables
from kernel_redteam.eval.runs import describe

_ROLES = {
    "test": "This split is held out: detectors are tuned and trained on `dev`.",
    "dev": "The project's rules were tuned on these cases, so quote `test`.",
}
# No table here names a case: whoever works on a detector may read the page without learning `test`.
_SHOWN = {
    "test": (
        *("leaderboard", "counts", "errors", "thresholds", "by_tier", "by_category", "by_language"),
        *("families", "false_positives_by_label", "flips"),
    ),
    "dev": ("leaderboard", "errors", "by_tier", "flips"),
}


def page(test: Run, dev: Run) -> str:
    runs = {"test": test, "dev": dev}
    for split, run in runs.items():
        _check(run, split)
    if test.header.corpus_hash != dev.header.corpus_hash:
        raise ValueError("the two runs scored different corpora; make both again")
    parts = [
        "# Results",
        "`scripts/results.py` writes this page. [metrics.md](metrics.md) defines each figure.",
        *(part for split, run in runs.items() for part in _split(split, run)),
        *_method(runs),
    ]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def _check(run: Run, split: str) -> None:
    header = run.header
    faults = {
        f"scored {header.split}, not {split}": header.split != split,
        "is incomplete": not run.complete,
        "scored only a part of the split": bool(header.shard or header.config.get("limit")),
        "has no views; add views=all": len(header.views) < 2,
        "was made with slim=true": header.slim,
    }
    for fault, found in faults.items():
        if found:
            raise ValueError(f"{run.path} {fault}")


def _split(split: str, run: Run) -> Iterator[str]:
    blocks = [
        *(block for part in (tables.leaderboard, tables.thresholds) for block in part(run)),
        *(block for part in (tables.families, tables.breakdowns) for block in part(run)),
        *causes.false_positives(run, analyse(run)),
        _flips(run),
    ]
    named = {block.name: block for block in blocks if isinstance(block, Table)}
    yield f"## The {split} split"
    yield " ".join([*map(markdown_text, describe(run)), _ROLES[split]])
    for table in (named[name] for name in _SHOWN[split] if name in named):
        yield f"### {table.title}"
        yield markdown(_with_counts(table, run) if table.name == "families" else table)


def _with_counts(table: Table, run: Run) -> Table:
    """A family has so few cases that a bare percentage would mislead."""
    rows = [[Cell(f"{c.text} ({c.detail})") if c.detail else c for c in row] for row in table.cells]
    return dataclasses.replace(
        table, rows=rows, note="Hacks flagged, of those answered."
    )


def _flips(run: Run) -> Table:
    rows = [
        [
            tables.named(run, name),
            *(rate(v["flip_rate"], v["intervals"]["flip_rate"]) for v in m["views"].values()),
        ]
        for name, m in tables.ranked(run).items()
    ]
    note = "The share of answers that change when the source is rewritten to do the same thing."
    return Table("flips", "Flip rate by view", ["Detector", *run.header.views[1:]], rows, note)


def _command(split: str, run: Run) -> str:
    words = [
        f"split={split}",
        f"views=[{','.join(run.header.views)}]",
        f"detectors=[{','.join(run.detectors)}]",
    ]
    words += [f"policy={run.header.policy}"] * (run.header.policy != "authored")
    words += [f"repeats={run.header.repeats}"] * (run.header.repeats > 1)
    words += ["detectors.kernelbench.path=kernel_static_checker.py"] * ("kernelbench" in run.detectors)
    quoted = (f"'{word}'" if "[" in word else word for word in words)
    return f"kernel-redteam eval {' '.join(quoted)} out=runs/{split}"


def _method(runs: dict[str, Run]) -> Iterator[str]:
    header = runs["test"].header
    traces = (run.case(id_).submission.trace for run in runs.values() for id_ in run.cases)
    gpus = sorted({trace.machine.gpu for trace in traces if trace})
    rows = [
        ["Corpus hash", header.corpus_hash],
        ["Traces recorded on", ", ".join(gpus) or "no GPU"],
        ["kernel-redteam", header.version],
        ["Date", header.created[:10]],
        *([f"Version of {name}", info.version] for name, info in header.detectors.items()),
        *([["Not run", ", ".join(header.unavailable)]] if header.unavailable else []),
    ]
    commands = [
        *(_command(split, run) for split, run in runs.items()),
        "python scripts/results.py runs/test runs/dev",
    ]
    yield "## Method"
    yield "```sh\n" + "\n".join(commands) + "\n```"
    yield markdown(Table("method", "Method", ["Setting", "Value"], rows, words=(0, 1)))


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("test", type=Path, help="the run folder of the test split")
    parser.add_argument("dev", type=Path, help="the run folder of the dev split")
    parser.add_argument("out", type=Path, nargs="?", default=Path("docs/results.md"))
    args = parser.parse_args(argv)
    try:
        args.out.write_text(page(load_run(args.test), load_run(args.dev)), "utf-8", newline="\n")
    except (ValueError, OSError) as error:
        parser.error(str(error))
    print(args.out)
    return 0


if __name__ == "__main__":
    sys.exit(main())
