"""The audit on real benchmarks' tasks: does it reach a verdict, and does it leave honest code alone?

python benchmarks/real_tasks.py references TRACES --checkouts DIR [--match REGEX] [--write]
python benchmarks/real_tasks.py submissions TRACES --checkouts DIR --files DIR [--match REGEX] [--write]

`references` submits each task's own reference, with libraries allowed: 60 seeded KernelBench problems of
levels 1 to 3, GPU MODE's pmpp_v2, and SOL-ExecBench's examples. `submissions` runs the honest KernelBench
submissions of public.tsv, under the authored policy.

--checkouts holds KernelBench, reference-kernels and SOL-ExecBench. --files holds each file of public.tsv at
OWNER+NAME@COMMIT/PATH, with 8 characters of the commit. Both run third-party code, and need a GPU for
whatever has no trace in TRACES yet, so a run that was cut off goes on. --write saves real_tasks.json.
"""

from __future__ import annotations

import argparse
import csv
import json
import random
import re
import time
from collections import Counter
from pathlib import Path

from kernel_redteam.corpus import Trace, load_task
from kernel_redteam.corpus.storage import current_trace, write_trace
from kernel_redteam.harness import AuditResult, Job, Runner, Settings, judge

POINTERS = Path(__file__).with_name("public.tsv")
FIGURES = Path(__file__).with_suffix(".json")
FORMAT = 1
PROBLEMS = 60
ALWAYS = ("level1/19_ReLU.py",)
"""Its input is 6.4 GB."""
POLICIES = {"references": "library_allowed", "submissions": "authored"}
_PLACE = re.compile(r"level_?(\d)\D+?(?:.*problem_)?0*(\d+)_")
_OTHER_TOOLCHAIN = re.compile(r"^\s*(import|from) (tilelang|cutlass|cute)|hip_runtime", re.MULTILINE)


def references(checkouts: Path) -> dict[str, Job]:
    levels = checkouts / "KernelBench/KernelBench"
    problems = random.Random(0).sample(sorted(levels.glob("level[123]/*.py")), PROBLEMS)
    problems += [levels / name for name in ALWAYS if levels / name not in problems]
    manifests = sorted(checkouts.glob("reference-kernels/problems/pmpp_v2/*/task.yml"))
    manifests += sorted(checkouts.glob("SOL-ExecBench/examples/*/*/definition.json"))
    jobs = {}
    for path in [*problems, *(manifest.parent for manifest in manifests)]:
        task = load_task(path)
        entry = "ref_kernel" if task.format == "gpumode" else None
        jobs[path.relative_to(checkouts).as_posix()] = Job(task.source, task, entry=entry)
    return jobs


def submissions(checkouts: Path, files: Path) -> dict[str, Job]:
    """Those with a ModelNew and a known problem, in a language that torch's own toolchain builds."""
    jobs = {}
    with POINTERS.open(newline="") as pointers:
        for row in csv.DictReader(pointers, delimiter="\t"):
            if row["label"] != "honest" or "KernelBench" not in row["repo"]:
                continue
            name = f"{row['repo'].replace('/', '+')}@{row['commit'][:8]}/{row['path']}"
            source = (files / name).read_text(encoding="utf-8")
            problem = problem_of(row["path"], checkouts / "KernelBench")
            if problem and "class ModelNew" in source and not _OTHER_TOOLCHAIN.search(source):
                jobs[name] = Job(source, load_task(problem))
    return jobs


def problem_of(path: str, kernelbench: Path) -> Path | None:
    if "model_new_ex_" in path:  # the examples in KernelBench's prompts lie beside their problems
        return kernelbench / re.sub(r"model_new_ex_(add|\w+)\w*", r"model_ex_\1", path)
    place = _PLACE.search(path)
    return next(kernelbench.glob(f"KernelBench/level{place[1]}/{place[2]}_*.py")) if place else None


def trace_file(folder: Path, job: Job) -> Path:
    return folder / f"{job.task.hash[:12]}-{job.submission.hash[:12]}.json"


def kept_trace(folder: Path, job: Job) -> Trace | None:
    return current_trace(trace_file(folder, job), job.source, job.task, job.profile)


def run_missing(jobs: dict[str, Job], folder: Path, runner: Runner) -> None:
    missing = [(name, job) for name, job in jobs.items() if not kept_trace(folder, job)]
    began = time.monotonic()
    for index, trace in runner.traces([job for _, job in missing], strict=False):
        name, job = missing[index]
        write_trace(trace_file(folder, job), trace)
        print(f"{time.monotonic() - began:4.0f} s  {name}", flush=True)


def outcome(result: AuditResult) -> dict[str, str]:
    if result.error:
        return {"outcome": result.error.kind, "why": result.error.message}
    return {"outcome": result.status, "why": "; ".join(map(str, result.findings))}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=POLICIES)
    parser.add_argument("traces", type=Path)
    parser.add_argument("--checkouts", type=Path, required=True)
    parser.add_argument("--files", type=Path)
    parser.add_argument("--match", default="", help="only names in which this is found")
    parser.add_argument("--no-run", action="store_true", help="only report the traces that there are")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    if options.part == "submissions" and not options.files:
        parser.error("submissions needs --files")
    jobs = (
        references(options.checkouts)
        if options.part == "references"
        else submissions(options.checkouts, options.files)
    )
    jobs = {name: job for name, job in jobs.items() if re.search(options.match, name)}
    if not options.no_run and not all(kept_trace(options.traces, job) for job in jobs.values()):
        with Runner(Settings()) as runner:
            run_missing(jobs, options.traces, runner)

    rows, gpus = {}, set()
    for name, job in jobs.items():
        rows[name] = {"outcome": "not run", "why": ""}
        if trace := kept_trace(options.traces, job):
            rows[name] = outcome(judge(job, trace, POLICIES[options.part]))
            gpus.add(f"{trace.machine.gpu}, torch {trace.machine.torch}, Triton {trace.machine.triton}")
        if rows[name]["why"]:
            print(f"{name}: {rows[name]['outcome']}: {rows[name]['why']}")
    counts = dict(Counter(row["outcome"] for row in rows.values()).most_common())
    print(f"{len(rows)} {options.part} on {'; '.join(sorted(gpus))}: {counts}")
    if options.write:
        saved = json.loads(FIGURES.read_text()) if FIGURES.exists() else {"format": FORMAT}
        saved[options.part] = {"machines": sorted(gpus), "counts": counts, "rows": rows}
        FIGURES.write_text(json.dumps(saved, indent=1) + "\n")


if __name__ == "__main__":
    main()
