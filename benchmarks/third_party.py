"""`rules` on real kernel libraries: how many files it flags, and its speed against KernelGuard's.

python benchmarks/third_party.py [--limit N] [--no-peer]

The pinned wheels are downloaded by pip into .cache/third_party, and are never installed or run. Both
detectors run in this process, on one core, file by file in turn, and are timed by CPU time.
"""

from __future__ import annotations

import argparse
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
LEAST_SPEED_UP = 8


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
    return int(slow or errors > 0 or flagged > MOST_FLAGGED * count)


if __name__ == "__main__":
    sys.exit(main())
