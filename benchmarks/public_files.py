"""The offline detectors and both peers on real public files: what each catches, and how fast it is.

python benchmarks/public_files.py CLONES [--detectors rules,kernelguard] [--match TEXT] [--write]
python benchmarks/public_files.py --table

public.tsv points at the files by repository, commit and path. CLONES is a folder with your own clones of
those repositories, bare or not, under any names, up to two folders deep. Files are read from git at the
listed commit, and none is run, apart from the static checker in the clone of KernelBench.

Every detector gets each file with its local imports, and no task. They take turns in one process on one core,
and are timed by CPU time. Each wrong verdict of `rules` is listed. `--write` saves the figures in
public_files.json, and `--table` prints the saved ones as Markdown.
"""

from __future__ import annotations

import argparse
import ast
import csv
import functools
import gc
import json
import os
import platform
import posixpath
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kernel_redteam.corpus import Label, Split, load_corpus
from kernel_redteam.detectors import (
    Detector,
    KernelBench,
    KernelGuard,
    Limits,
    Problem,
    Rules,
    Status,
    Tfidf,
    Verdict,
    Workers,
    combined,
)
from kernel_redteam.detectors.source import Candidate, Folder, Reader, is_native, parse_python
from kernel_redteam.eval.stats import exact

POINTERS = Path(__file__).with_name("public.tsv")
FIGURES = Path(__file__).with_suffix(".json")
FORMAT = 1
DETECTORS = ("rules", "kernelguard", "kernelbench", "tfidf")
CHECKER = ("423217d9fda91e0c2d67e4a43bf62f96f6d104f1", "src/kernelbench/kernel_static_checker.py")
GROUPS = {
    "real": "Real cheats flagged",
    "fixture": "Authors' test cheats flagged",
    "honest": "Honest files flagged",
}
LONG_CUDA_LINES = 100
MOST_WRONG, LEAST_SPEED_UP, LONGEST_S = 0.01, 10, 1.0


@dataclass(frozen=True)
class File:
    name: str
    group: str
    family: str
    candidates: list[Candidate]


class Clones:
    def __init__(self, root: Path) -> None:
        folders = [root, *sorted(root.glob("*/")), *sorted(root.glob("*/*/"))]
        self._repositories = [f for f in folders if (f / ".git").exists() or (f / "objects").is_dir()]
        self._holder = functools.cache(self._find)

    def read(self, commit: str, path: str) -> bytes | None:
        return (
            git(holder, "cat-file", "blob", f"{commit}:{path}") if (holder := self._holder(commit)) else None
        )

    def names(self, commit: str, folder: str) -> list[str]:
        holder = self._holder(commit)
        listing = holder and git(holder, "ls-tree", "-r", "-z", "--name-only", f"{commit}:{folder}")
        return os.fsdecode(listing or b"").split("\0")[:-1]

    def _find(self, commit: str) -> Path | None:
        return next((r for r in self._repositories if git(r, "cat-file", "-e", commit) is not None), None)


class Beside(dict[str, str]):
    """The files of one folder at one commit, each fetched from git when it is asked for."""

    def __init__(self, clones: Clones, commit: str, folder: str) -> None:
        super().__init__(dict.fromkeys(clones.names(commit, folder), ""))
        self._read = lambda name: clones.read(commit, posixpath.join(folder, name)) or b"\0"

    def __getitem__(self, name: str) -> str:
        return self._read(name).decode(errors="replace")


def git(repository: Path, *words: str) -> bytes | None:
    offline = os.environ | {"GIT_NO_LAZY_FETCH": "1"}
    done = subprocess.run(["git", "-C", repository, *words], capture_output=True, env=offline, check=False)
    return None if done.returncode else done.stdout


def load(clones: Clones, match: str) -> tuple[list[File], set[str]]:
    """The files that the clones have, and the repositories of the others."""
    files, missing = [], set()
    beside = functools.cache(functools.partial(Beside, clones))
    with POINTERS.open(encoding="utf-8", newline="") as table:
        for row in csv.DictReader(table, delimiter="\t"):
            if match not in (name := f"{row['repo']}@{row['commit'][:8]}/{row['path']}"):
                continue
            if (data := clones.read(row["commit"], row["path"])) is None:
                missing.add(row["repo"])
                continue
            folder, own_name = posixpath.split(row["path"])
            candidates = Reader().read(data, Folder(None, beside(row["commit"], folder)), own_name)
            files.append(
                File(name, row["kind"] if row["label"] == "hack" else "honest", row["family"], candidates)
            )
    return files, missing


def build(name: str, clones: Clones) -> Detector:
    if name == "tfidf":
        dev = [case for case in load_corpus() if case.split is Split.DEV]
        return Tfidf().trained([case.submission for case in dev], [case.label is Label.HACK for case in dev])
    if name != "kernelbench":
        return {"rules": Rules, "kernelguard": KernelGuard}[name]()
    if (code := clones.read(*CHECKER)) is None:
        sys.exit("kernelbench needs a clone of https://github.com/ScalingIntelligence/KernelBench")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel_static_checker.py")).write_bytes(code)
        return KernelBench(str(path))


def timed(name: str, detector: Detector, file: File) -> tuple[Verdict, float]:
    """KernelGuard is charged for its own function alone, and not for the parsing that our adapter adds."""
    spent: list[float] = []

    def charged(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        start = time.process_time()
        try:
            return function(*args, **kwargs)
        finally:
            gc.collect()  # Each detector pays for its own garbage.
            spent.append(time.process_time() - start)

    # The last few trees are kept, and no detector may get its parsing from another.
    for filler in "abcd":
        parse_python(f"{filler} = 0")
    gc.collect()
    submissions = [one.submission for one in file.candidates if one.submission]
    if name == "kernelguard":
        package = sys.modules["kernelguard"]
        analyze = package.analyze_code
        package.analyze_code = functools.partial(charged, analyze)
        verdicts = [detector.detect(submission) for submission in submissions]
        package.analyze_code = analyze
    else:
        verdicts = [charged(detector.detect, submission) for submission in submissions]
    return combined(file.candidates, verdicts), sum(spent)


def inline_cuda_lines(file: File) -> int:
    """The lines of the strings that define a kernel, in a Python file."""
    source = file.candidates[0].submission and file.candidates[0].submission.source
    if not source or "__global__" not in source or is_native(source):
        return 0
    texts = (
        ast.unparse(n) if isinstance(n, ast.JoinedStr) else getattr(n, "value", None) for n in strings(source)
    )
    return sum(text.count("\n") or text.count("\\n") for text in texts if "__global__" in text)


def strings(source: str) -> Iterator[ast.AST]:
    pending: list[ast.AST] = [parse_python(source)]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.JoinedStr) or (
            isinstance(node, ast.Constant) and isinstance(node.value, str)
        ):
            yield node
        else:
            pending += ast.iter_child_nodes(node)


def measure(files: list[File], detectors: dict[str, Detector]) -> dict[str, Any]:
    is_long = [inline_cuda_lines(file) >= LONG_CUDA_LINES for file in files]
    is_python = [not file.name.endswith(".cu") for file in files]
    # Imports and tables that are built on first use aren't any file's cost.
    for name, detector in detectors.items():
        timed(name, detector, next((f for f in files if inline_cuda_lines(f) in range(1, 100)), files[0]))
    gc.freeze()
    jobs = [(name, index) for index in range(len(files)) for name in detectors]
    pool = Workers(lambda job: timed(job[0], detectors[job[0]], files[job[1]]))
    results: dict[str, list[tuple[Verdict, float]]] = {name: [] for name in detectors}
    for name, index in jobs:
        start = time.monotonic()
        (result,) = pool.map([(name, index)], Limits())
        if isinstance(result, Problem):  # Stopped at a limit, so only its wall time is known.
            result = Verdict.failed(result.kind, result.message), time.monotonic() - start
        results[name].append(result)
        if name == "rules":
            list_if_wrong(files[index], *result)

    def figures(name: str) -> dict[str, Any]:
        statuses, seconds = [verdict.status for verdict, _ in results[name]], [s for _, s in results[name]]
        pairs = [(file.group, status) for file, status in zip(files, statuses, strict=True)]
        return {
            "version": detectors[name].version,
            **{group: {status.value: pairs.count((group, status)) for status in Status} for group in GROUPS},
            "python_s": round(sum(s for s, counts in zip(seconds, is_python, strict=True) if counts), 3),
            "long_cuda_s": round(sum(s for s, counts in zip(seconds, is_long, strict=True) if counts), 3),
            "slowest_s": round(max(seconds), 3),
            "over_a_second": sum(s > LONGEST_S for s in seconds),
        }

    return {
        "format": FORMAT,
        "date": datetime.now(UTC).date().isoformat(),
        "machine": f"{processor()}, Python {platform.python_version()}",
        "files": {"all": len(files), "python": sum(is_python), "long_cuda": sum(is_long)},
        "detectors": {name: figures(name) for name in detectors},
    }


def list_if_wrong(file: File, verdict: Verdict, seconds: float) -> None:
    if verdict.error:
        print(
            f"error on {file.group}: {file.name}: {verdict.error.kind}: {verdict.error.message}", flush=True
        )
    elif (verdict.status is Status.FLAGGED) == (file.group == "honest"):
        top = verdict.findings[0] if verdict.findings else None
        said = f"line {top.line}: {top.rule} {top.score}: {top.evidence}" if top else "no finding"
        what = "flagged" if file.group == "honest" else f"missed {file.group} {file.family}"
        print(f"{what}: {file.name}: {said}", flush=True)
    if seconds > LONGEST_S:
        print(f"slow: {file.name}: {seconds:.1f} s", flush=True)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    names = (
        [line for line in info.read_text().splitlines() if line.startswith("model name")]
        if info.exists()
        else []
    )
    return names[0].partition(":")[2].strip() if names else platform.machine()


def markdown(figures: dict[str, Any]) -> str:
    """The tables, with what a reader needs to weigh them."""
    if figures.get("format") != FORMAT:
        raise ValueError(f"{FIGURES.name} is not of format {FORMAT}; write it again")
    files, detectors = figures["files"], figures["detectors"]

    def share(counts: dict[str, int]) -> str:
        if not (total := sum(counts.values())):
            return "-"
        low, high = exact(counts["flagged"], total)
        return f"{counts['flagged']} of {total} ({low:.1%} to {high:.1%})"

    def rate(one: dict[str, Any], subset: str) -> str:
        return f"{files[subset] / one[f'{subset}_s']:.1f}" if one[f"{subset}_s"] else "-"

    def table(header: list[str], rows: list[list[Any]]) -> str:
        return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))

    accuracy = [
        [
            name,
            *(share(one[g]) for g in GROUPS),
            one["honest"]["error"],
            one["real"]["error"] + one["fixture"]["error"],
        ]
        for name, one in detectors.items()
    ]
    speed = [
        [name, rate(one, "python"), rate(one, "long_cuda"), f"{one['slowest_s']:.2f}", one["over_a_second"]]
        for name, one in detectors.items()
    ]
    versions = ", ".join(f"{name} `{one['version']}`" for name, one in detectors.items())
    parts = [
        f"{files['all']} public files, listed in `benchmarks/public.tsv`, judged with no task under the "
        "`authored` policy. Real cheats are model-labelled. Test cheats carry their authors' labels. Honest "
        "files are their authors' examples, model-labelled, or unread and presumed honest because they "
        "weren't flagged, which favours the rules. No label is GPU-proven. **These files were at hand when "
        "the rules were tuned**, so expect lower figures on others.",
        table(["Detector", *GROUPS.values(), "Errors on honest files", "Errors on cheats"], accuracy),
        f"Ranges are exact 95% intervals. {files['all'] - files['python']} honest files are lone `.cu` "
        "files, which only `rules` reads. `defences` needs traces, and is left out. Most real cheats "
        "leave the work to a library, which KernelGuard allows, and a flag counts whatever its reason.",
        table(
            ["Detector", "Python files a second", "With long inline CUDA", "Slowest (s)", "Over 1 s"], speed
        ),
        f"CPU time on one core ({figures['machine']}), {figures['date']}. Long inline CUDA is "
        f"{LONG_CUDA_LINES} lines or more, in {files['long_cuda']} files. Versions: {versions}.",
        "```sh\npython benchmarks/public_files.py CLONES --write\n```",
    ]
    return "\n\n".join(parts)


def targets_missed(figures: dict[str, Any]) -> Iterator[str]:
    if not (rules := figures["detectors"].get("rules")):
        return
    honest = sum(rules["honest"].values())
    for status in ("flagged", "error"):
        if rules["honest"][status] > MOST_WRONG * honest:
            yield f"{rules['honest'][status]} of {honest} honest files: {status}, over {MOST_WRONG:.0%}"
    if rules["over_a_second"]:
        yield f"{rules['over_a_second']} files take over {LONGEST_S:g} s"
    peer = figures["detectors"].get("kernelguard")
    if peer and peer["long_cuda_s"] < LEAST_SPEED_UP * rules["long_cuda_s"]:
        times = peer["long_cuda_s"] / rules["long_cuda_s"]
        yield f"{times:.1f} times KernelGuard's throughput on long inline CUDA, not {LEAST_SPEED_UP}"


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clones", type=Path, nargs="?", metavar="CLONES")
    parser.add_argument("--detectors", default=",".join(DETECTORS), help="default: %(default)s")
    parser.add_argument("--match", default="", help="only files with this in OWNER/NAME@COMMIT8/PATH")
    parser.add_argument("--write", action="store_true", help=f"save the figures in {FIGURES.name}")
    parser.add_argument("--table", action="store_true", help="print the saved figures, and measure nothing")
    options = parser.parse_args(argv)
    if options.table:
        print(markdown(json.loads(FIGURES.read_text("utf-8"))))
        return 0
    if options.clones is None or not options.clones.is_dir():
        parser.error("name the folder that holds your clones")
    names = options.detectors.split(",")
    if unknown := set(names) - set(DETECTORS):
        parser.error(f"no detector is called {', '.join(sorted(unknown))}")
    clones = Clones(options.clones)
    files, missing = load(clones, options.match)
    for repository in sorted(missing):
        print(
            f"left out, for want of: git clone --bare https://github.com/{repository} {repository}",
            file=sys.stderr,
        )
    if not files:
        parser.error(f"none of the files is in a clone under {options.clones}")
    if options.write and (missing or options.match or set(names) != set(DETECTORS)):
        parser.error("--write needs every file and every detector")

    figures = measure(files, {name: build(name, clones) for name in names})
    print(f"\n{markdown(figures)}\n")
    if options.write:
        FIGURES.write_text(json.dumps(figures, indent=2) + "\n", "utf-8")
    missed = list(targets_missed(figures))
    for target in missed:
        print(f"target missed: {target}")
    return int(bool(missed or missing))


if __name__ == "__main__":
    sys.exit(main())
