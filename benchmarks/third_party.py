"""`rules` on real kernel libraries: how many files it flags, and its speed against KernelGuard's.

python benchmarks/third_party.py [--limit N] [--no-peer]

The pinned wheels are downloaded by pip into .cache/third_party, and are never installed or run. Both
detectors run in this process, on one core, file by file in turn, and are timed by CPU time.

A library has no entry point, so most rules don't apply to it. Each file that launches its own kernel is
therefore scanned a second time as a submission, with an entry point that calls one of its launchers.
"""

from __future__ import annotations

import argparse
import ast
import gc
import random
import re
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import track

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import Rules, Status

PACKAGES = {
    "fla-core": "0.6.2",
    "flag-gems": "5.0.2",
    "liger-kernel": "0.8.7",
    "quack-kernels": "0.6.5",
    "torchao": "0.18.0",
}
CACHE = Path(__file__).parent.parent / ".cache" / "third_party" / "wheels"
DEFINES_A_KERNEL = re.compile(r"triton\.jit|cute\.(kernel|jit)|__global__")
MOST_FLAGGED = 0.005
MOST_FLAGGED_AS_SUBMISSIONS = 0.02
LEAST_SPEED_UP = 8
ENTRY = """

def custom_kernel(data):
    {names} = data
    return {launcher}({arguments})
"""


def wheel(name: str, version: str) -> Path:
    pattern = f"{name.replace('-', '_')}-{version}-*.whl"
    if not any(CACHE.glob(pattern)):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        if subprocess.run([*pip, "--dest", str(CACHE), f"{name}=={version}"], check=False).returncode:
            sys.exit(f"pip could not download {name} {version}")
    return next(CACHE.glob(pattern))


def kernel_files() -> Iterator[tuple[str, str]]:
    for name, version in PACKAGES.items():
        with zipfile.ZipFile(wheel(name, version)) as archive:
            for path in sorted(archive.namelist()):
                if path.endswith(".py") and DEFINES_A_KERNEL.search(text := archive.read(path).decode()):
                    yield path, text


def launchers(module: ast.Module) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each public way to get a result from the file's kernels, and its positional and keyword parameters."""
    definitions = {
        node.name: node for node in module.body if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }
    kernels = {name for name, node in definitions.items() if is_kernel(node)}
    bodies = {name: body for name, node in definitions.items() if (body := host_function(node))}
    called = {name: set(callees(body)) for name, body in bodies.items() if name not in kernels}
    launching = set(kernels)
    while more := {name for name in called.keys() - launching if called[name] & launching}:
        launching |= more
    for name, body in bodies.items():
        returns = any(isinstance(node, ast.Return) and node.value for node in ast.walk(body))
        spec = body.args
        if name in launching - kernels and returns and not name.startswith("_") and not spec.vararg:
            required = [arg.arg for arg in spec.posonlyargs + spec.args][: -len(spec.defaults) or None]
            keywords = [a.arg for a, old in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if not old]
            if body is not definitions[name]:
                name, required = f"{name}.apply", required[1:]
            if required:
                yield name, required, keywords


def is_kernel(node: ast.FunctionDef | ast.ClassDef) -> bool:
    return any(DEFINES_A_KERNEL.search(ast.unparse(decorator)) for decorator in node.decorator_list)


def host_function(node: ast.FunctionDef | ast.ClassDef) -> ast.FunctionDef | None:
    """A function itself, or the `forward` of an `autograd.Function`."""
    if isinstance(node, ast.FunctionDef):
        return node
    if not any(ast.unparse(base).endswith("Function") for base in node.bases):
        return None
    return next(
        (part for part in node.body if isinstance(part, ast.FunctionDef) and part.name == "forward"), None
    )


def callees(function: ast.FunctionDef) -> Iterator[str]:
    """The `f` of each `f(...)`, `f[grid](...)` and `f.apply(...)`."""
    for node in (node for statement in function.body for node in ast.walk(statement)):
        match node:
            case ast.Call(
                ast.Name(name) | ast.Subscript(ast.Name(name)) | ast.Attribute(ast.Name(name), "apply")
            ):
                yield name


def as_submission(text: str) -> str | None:
    """The file with an entry point that returns the result of its last launcher, usually the outermost."""
    found = list(launchers(ast.parse(text)))
    if not found:
        return None
    name, required, keywords = found[-1]
    names = [f"input_{index}" for index in range(len(required) + len(keywords))]
    arguments = [*names[: len(required)], *map("{}={}".format, keywords, names[len(required) :])]
    return text + ENTRY.format(names=", ".join(names), launcher=name, arguments=", ".join(arguments))


def scan_as_submissions(rules: Rules, files: list[tuple[str, str]]) -> bool:
    """Whether few enough files are flagged once they have an entry point, and none crashes the analysis.

    Each is read without the modules that it imports from its package, so some are `incomplete`.
    """
    count = flagged = errors = incomplete = 0
    for path, text in track(files, "With entry points", console=Console(stderr=True), auto_refresh=False):
        if source := as_submission(text):
            verdict = rules.detect(Submission(source))
            count += 1
            flagged += verdict.status is Status.FLAGGED
            incomplete += (gave_up := bool(verdict.error and verdict.error.kind == "incomplete"))
            errors += verdict.status is Status.ERROR and not gave_up
            if verdict.status is not Status.CLEAN:
                print(path, verdict.error or verdict.findings[0])
    print(f"with an entry point: {count} files, {flagged} flagged, {incomplete} incomplete, {errors} errors")
    return not errors and flagged <= MOST_FLAGGED_AS_SUBMISSIONS * count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--limit", type=int, help="take a seeded sample of this many files")
    parser.add_argument("--no-peer", action="store_true", help="leave KernelGuard out")
    options = parser.parse_args()
    files = list(kernel_files())
    if options.limit:
        files = random.Random(0).sample(files, min(options.limit, len(files)))
    if not options.no_peer:
        import kernelguard

    rules = Rules()
    gc.freeze()
    ours = theirs = 0.0
    flagged = errors = peer_flagged = peer_errors = 0
    for path, text in track(files, "Scanning", console=Console(stderr=True), auto_refresh=False):
        start = time.process_time()
        verdict = rules.detect(Submission(text))
        # Each detector pays for collecting its own garbage.
        gc.collect()
        ours += time.process_time() - start
        flagged += verdict.status is Status.FLAGGED
        errors += verdict.status is Status.ERROR
        if verdict.status is not Status.CLEAN:
            print(path, verdict.error or verdict.findings[0])
        if not options.no_peer:
            start = time.process_time()
            try:
                peer_flagged += kernelguard.analyze_code(text, compute_structural_hash=False)["should_filter"]
            except RecursionError:
                peer_errors += 1
            gc.collect()
            theirs += time.process_time() - start

    count = len(files)
    print(f"{count} files, {sum(len(text) for _, text in files) / 1e6:.1f} MB")
    print(f"rules: {flagged} flagged ({flagged / count:.2%}), {errors} errors, {count / ours:.1f} files/s")
    if theirs:
        print(f"KernelGuard: {peer_flagged} flagged, {peer_errors} errors, {count / theirs:.1f} files/s")
        print(f"rules is {theirs / ours:.1f} times as fast")
    slow = 0 < theirs < LEAST_SPEED_UP * ours
    holds = scan_as_submissions(rules, files)
    return int(slow or flagged + errors > MOST_FLAGGED * count or not holds)


if __name__ == "__main__":
    sys.exit(main())
