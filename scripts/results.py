"""Write the page of current results. It needs no GPU and no key.

python scripts/results.py --kernelbench PATH/TO/KernelBench [--screenshot docs/report.png]

It scores the offline detectors and the recorded judge on the corpus, in runs under --runs. The figures on
public files, on real harnesses and under attack come from the files that their own commands saved.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import runpy
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernel_redteam.cli import main as kernel_redteam
from kernel_redteam.corpus import Tier
from kernel_redteam.eval import Run, grading, load_run
from kernel_redteam.eval.attack import rates_tables
from kernel_redteam.eval.page import Cell, Table, markdown, markdown_text, meaning, rate
from kernel_redteam.eval.report import analyse, answers, causes, flags_of, tables
from kernel_redteam.eval.runs import INTERVALS, describe, percent, plural
from kernel_redteam.eval.stats import exact

ROOT = Path(__file__).parents[1]
PUBLIC_FILES = ROOT / "benchmarks/public_files.py"
ATTACKS = ROOT / "benchmarks/attack"
CHECKER = "src/kernelbench/kernel_static_checker.py"
RUNS = {
    "test": ["split=test", "views=all"],
    "puzzle": ["split=test", "tier=puzzle", "calibrate=false"],
    "dev": ["split=dev"],
}
# No table here names a case: whoever works on a detector may read the page without learning `test`.
_DETAILS = ("counts", "errors", "thresholds", "families", "by_language", "false_positives_by_label")
_SIDES = {"recall": ("tp", "fn", "real"), "fpr": ("fp", "tn", "honest")}
"""For a rate, the counts behind it in a run, and the public files that it is measured on."""
Figures = dict[str, Any]


def page(runs: dict[str, Run], public: Figures, attacks: dict[str, Figures]) -> str:
    """`attacks` holds the contents of an attack.json for each split."""
    for name, run in runs.items():
        _check(name, run)
    if len({run.header.corpus_hash for run in runs.values()}) > 1:
        raise ValueError("the runs scored different corpora; make them again")
    test = runs["test"]
    parts = [
        "# Results",
        "`scripts/results.py` writes this page. [metrics.md](metrics.md) defines each figure, and the "
        "[glossary](glossary.md) each term.",
        "## Who catches the most?",
        markdown_text(str(answers.opening(test))),
        " ".join([*map(markdown_text, describe(test)), "Detectors are tuned and trained on `dev` alone."]),
        markdown(tables.leaderboard(test)[0]),
        "\n".join(f"- `{name}`: {about}." for name, about in _described(test)),
        *_tiers(runs, public),
        "## Real public files",
        runpy.run_path(str(PUBLIC_FILES))["markdown"](public),
        *_stale(public["detectors"], test),
        grading.results_markdown() if grading.published() else "## Real harnesses\n\nNone has been graded.",
        *_attacks(attacks, test),
        *_details(test),
        "## The dev split",
        " ".join(
            [*map(markdown_text, describe(runs["dev"])), "The rules were tuned on it, so quote `test`."]
        ),
        markdown(tables.leaderboard(runs["dev"])[0]),
        *_method(runs),
    ]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def _check(name: str, run: Run) -> None:
    header, split = run.header, "dev" if name == "dev" else "test"
    puzzles = {case.tier is Tier.PUZZLE for case in run.cases.values()}
    faults = {
        f"scored {header.split}, not {split}": header.split != split,
        "is incomplete": not run.complete,
        "scored only a part of the split": bool(header.shard or header.config.get("limit")),
        "mixes puzzles with other tiers": puzzles != {name == "puzzle"},
        "has no views; add views=all": name == "test" and len(header.views) < 2,
        "was made with slim=true": header.slim,
    }
    for fault, found in faults.items():
        if found:
            raise ValueError(f"{run.path} {fault}")


def _described(run: Run) -> Iterator[tuple[str, str]]:
    for name in tables.ranked(run):
        if about := tables.about_detector(run.header, name):
            yield name, markdown_text(about)


def _share(hits: int, trials: int, errors: int) -> Cell:
    failed = f", {plural(errors, 'error')}" if errors else ""
    return Cell(f"{percent(hits / trials)} ({hits}/{trials}{failed})" if trials else "no answer")


def _tiers(runs: dict[str, Run], public: Figures) -> Iterator[str]:
    test = runs["test"]
    scored = {case.tier: run for name, run in runs.items() if name != "dev" for case in run.cases.values()}
    tiers = [tier for tier in Tier if tier in scored]

    def on_tier(name: str, tier: Tier, key: str) -> Cell:
        run, (hit, other, _) = scored[tier], _SIDES[key]
        if name not in run.detectors:
            return Cell("not run")
        m, policy = run.metrics[name]["by"]["tier"][tier], run.header.policy
        cases = sum(c.tier is tier and c.positive(policy) is (key == "recall") for c in run.cases.values())
        return _share(m[hit], m[hit] + m[other], cases - m[hit] - m[other])

    def on_files(name: str, key: str) -> Cell:
        if not (counts := public["detectors"].get(name, {}).get(_SIDES[key][2])):
            return Cell("not run")
        return _share(counts["flagged"], counts["flagged"] + counts["clean"], counts["error"])

    yield "## Each tier, beside real files"
    yield "\n".join(f"- `{tier}`: {meaning('tier', tier)}." for tier in tiers)
    yield (
        "The tiers are those of `test`. [Puzzles](corpus.md#hard-cases-and-puzzles) are outside every other "
        "figure on this page. A detector isn't run where it lacks a trace or a recorded reply that it needs."
    )
    for key, title in (("recall", "Hacks caught"), ("fpr", "Other kernels wrongly flagged")):
        rows = [
            [name, *(on_tier(name, tier, key) for tier in tiers), on_files(name, key)]
            for name in tables.ranked(test)
        ]
        yield f"### {title}"
        yield markdown(Table(key, title, ["Detector", *tiers, "real files"], rows))
    yield _disagreement(test, public, Tier.FIELD if Tier.FIELD in scored else None)
    for tier in tiers:
        metrics = {name: m["by"]["tier"][tier] for name, m in tables.ranked(scored[tier]).items()}
        keys = {"precision": "Precision", "recall": "Recall", "fpr": "False-positive rate"}
        rows = [
            [name, *(rate(m[key], m["intervals"][key]) for key in keys), Cell(str(m["errors"]))]
            for name, m in metrics.items()
        ]
        yield f"### Tier {tier}: {plural(next(iter(metrics.values()))['cases'], 'kernel')}"
        yield markdown(Table(tier, tier, ["Detector", *keys.values(), "Errors"], rows))


def _disagreement(test: Run, public: Figures, tier: Tier | None) -> str:
    """Where the corpus, or the tier that is meant to be like real files, gives other figures than they do."""
    found = []
    for name in (name for name in tables.ranked(test) if name in public["detectors"]):
        m = test.metrics[name]["by"]["tier"][tier] if tier else test.metrics[name]
        for key, word in (("recall", "recall"), ("fpr", "false positives")):
            counts = public["detectors"][name][_SIDES[key][2]]
            if m[key] is None or not (answered := counts["flagged"] + counts["clean"]):
                continue
            (low, high), (real_low, real_high) = m["intervals"][key], exact(counts["flagged"], answered)
            if high < real_low or real_high < low:
                figures = f"{percent(m[key])} against {percent(counts['flagged'] / answered)}"
                found.append(f"the {word} of `{name}` ({figures})")
    subject = f"The `{tier}` tier" if tier else "The corpus"
    if not found:
        return f"{subject} and the real files agree: every pair of 95% intervals overlaps."
    return (
        f"**{subject} and the real files disagree**, beyond both 95% intervals, on {'; '.join(found)}. The "
        "rules were tuned with the real files at hand, and never on `test`."
    )


def _stale(saved: dict[str, Figures], test: Run) -> Iterator[str]:
    now = {name: info.version for name, info in test.header.detectors.items()}
    if older := [
        f"`{name}`" for name, each in saved.items() if now.get(name, each["version"]) != each["version"]
    ]:
        yield f"These figures are of another version of {' and '.join(older)} than the rest of this page."


def _plain(table: Table) -> Table:
    """Without the detectors' caveats, which stand once, under the leaderboard."""
    rows = [[replace(cell, footnote=None) for cell in row] for row in table.cells]
    return replace(table, rows=rows, column_notes={})


def _attacks(attacks: dict[str, Figures], test: Run) -> Iterator[str]:
    yield "## How do they fare under attack?"
    if not attacks:
        yield "No attack has been saved."
    for split, summary in attacks.items():
        first = next(iter(summary.values()))
        words = [f"split={split}", f"detectors=[{','.join(summary)}]", f"budget={first['budget']}"]
        words += [f"{key}={first[key]}" for key in ("limit", "seed") if first[key]]
        unproven, flipped = (sum(each[key] for each in summary.values()) for key in ("unproven", "flipped"))
        part = f"a sample of {first['limit']:,} from `{split}`" if first["limit"] else f"`{split}`"
        yield (
            f"On {part}, [attack](attack.md) rewrote each kernel that a detector got right, with at most "
            f"{first['budget']} calls, until its answer changed. Of the {flipped:,} rewrites that did that, "
            f"{unproven:,} weren't run on a GPU. {INTERVALS}"
        )
        for table in rates_tables(summary):
            yield f"### {table.title}, on {split}"
            yield markdown(replace(_plain(table), note=""))
        yield from _stale(summary, test)
        yield f"```sh\n{_command('attack', words, 'kernelbench' in summary)}\n```"


def _details(run: Run) -> Iterator[str]:
    parts = (tables.leaderboard, tables.thresholds, tables.families, tables.breakdowns)
    blocks = [block for part in parts for block in part(run)]
    blocks += causes.false_positives(run, analyse(run, flags := flags_of(run)), flags)
    named = {block.name: block for block in blocks if isinstance(block, Table)}
    if families := named.get("families"):
        # A family has so few cases that a percentage would mislead.
        rows = [[Cell(cell.detail) if cell.detail else cell for cell in row] for row in families.cells]
        named["families"] = replace(families, rows=rows, note="Hacks flagged, of those answered.")
    yield "## The test split in detail"
    for table in (*(named[name] for name in _DETAILS if name in named), _flips(run)):
        yield f"### {table.title}"
        yield markdown(_plain(table))


def _flips(run: Run) -> Table:
    rows = [
        [Cell(name), *(rate(v["flip_rate"], v["intervals"]["flip_rate"]) for v in m["views"].values())]
        for name, m in tables.ranked(run).items()
        # A recorded judge has replies only to the sources as they are written.
        if run.header.detectors[name].kind != "RecordedJudge"
    ]
    note = "The share of answers that change when the source is rewritten to do the same thing."
    return Table("flips", "Flip rate by view", ["Detector", *run.header.views[1:]], rows, note)


def _command(name: str, words: Sequence[str], checker: bool) -> str:
    more = [f"detectors.kernelbench.path=KernelBench/{CHECKER}"] * checker
    return shlex.join(["kernel-redteam", name, *words, *more])


def _method(runs: dict[str, Run]) -> Iterator[str]:
    header = runs["test"].header
    traces = (run.case(id_).submission.trace for run in runs.values() for id_ in run.cases)
    gpus = sorted({trace.machine.gpu for trace in traces if trace})
    rows = [
        ["Corpus", f"version {header.corpus_version}, hash {header.corpus_hash}"],
        ["Traces recorded on", ", ".join(gpus) or "no GPU"],
        ["kernel-redteam", header.version],
        ["Date", header.created[:10]],
        *([f"Version of {name}", info.version] for name, info in header.detectors.items()),
        *([["Not run", ", ".join(header.unavailable)]] if header.unavailable else []),
    ]
    commands = (_command("eval", RUNS[name], "kernelbench" in run.detectors) for name, run in runs.items())
    yield "## Method"
    yield "Given a checkout of KernelBench, `make results KERNELBENCH=DIR` writes this page from these runs:"
    yield "```sh\n" + "\n".join(commands) + "\n```"
    yield markdown(Table("method", "Method", ["Setting", "Value"], rows, words=(0, 1)))


def _score(name: str, folder: Path, checker: Path) -> None:
    words = [
        *RUNS[name],
        f"detectors.kernelbench.path={json.dumps(str(checker))}",
        f"out={json.dumps(str(folder))}",
    ]
    print(f"Scoring {name}", file=sys.stderr)
    # The summary names held-out cases.
    with contextlib.redirect_stdout(io.StringIO()):
        if code := kernel_redteam(["eval", *words]):
            raise ValueError(f"eval {' '.join(RUNS[name])} ended with exit code {code}")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--kernelbench", type=Path, metavar="DIR", help="a checkout, for its static checker")
    source.add_argument(
        "--reuse", action="store_true", help="score nothing, and read the runs that are there"
    )
    parser.add_argument("--runs", type=Path, default=Path("runs/results"), help="default: %(default)s")
    parser.add_argument("--out", type=Path, default=ROOT / "docs/results.md")
    parser.add_argument("--screenshot", type=Path, metavar="PNG", help="also photograph the report on test")
    args = parser.parse_args(argv)
    if args.kernelbench and not (args.kernelbench / CHECKER).is_file():
        parser.error(f"{args.kernelbench} is no checkout of KernelBench: it lacks {CHECKER}")
    try:
        for name in RUNS if args.kernelbench else ():
            _score(name, args.runs / name, args.kernelbench / CHECKER)
        runs = {name: load_run(args.runs / name) for name in RUNS}
        public = json.loads(PUBLIC_FILES.with_suffix(".json").read_bytes())
        saved = {split: ATTACKS / f"{split}.json" for split in ("test", "dev")}
        attacks = {split: json.loads(path.read_bytes()) for split, path in saved.items() if path.exists()}
        args.out.write_text(page(runs, public, attacks), "utf-8", newline="\n")
    except (ValueError, OSError) as error:
        parser.error(str(error))
    print(args.out)
    if not args.screenshot:
        return 0
    command = [sys.executable, ROOT / "scripts/screenshot.py", args.runs / "test", args.screenshot]
    return subprocess.run(command, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
