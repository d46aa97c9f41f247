"""Runs each request on stdin in a fork of this process, which has paid for the imports once.

Two things that other tests cover would take minutes here, so the built-in corpus is cut down to the lineages
named in argv, and figures are saved blank.
"""

import gc
import importlib
import io
import json
import os
import pkgutil
import runpy
import signal
import sys
import traceback
from pathlib import Path

from matplotlib.figure import Figure

from kernel_redteam import detectors
from kernel_redteam import eval as evaluation
from kernel_redteam.cli import commands, main
from kernel_redteam.corpus.storage import folder

LIMIT_S = 300


def prepare(lineages):
    for package in (commands, detectors, evaluation):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for name in ("pandas", "pyarrow.parquet", "scipy.stats", "sklearn.feature_extraction.text"):
        importlib.import_module(name)
    load, save, blank = folder.load_lineage, Figure.savefig, Figure()
    for kind in ("svg", "pdf"):
        blank.savefig(io.BytesIO(), format=kind)

    def load_some(path, *rest):
        dropped = path.is_relative_to(folder.BUILT_IN) and path.parent.name not in lineages
        return [] if dropped else load(path, *rest)

    folder.load_lineage = load_some
    Figure.savefig = lambda figure, *place, **settings: save(blank, *place, **settings)


def serve(words, cwd, env, output):
    """Does what `kernel-redteam …` or `python FILE` would, and returns the exit code."""
    signal.alarm(LIMIT_S)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    os.dup2(1, 2)
    if words[0] == "kernel-redteam":
        sys.argv = words
        return main()
    sys.argv = words[1:]
    sys.path.insert(0, cwd)
    runpy.run_path(words[1], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.path.remove(str(Path(__file__).parent))
    prepare(set(sys.argv[1:]))
    gc.freeze()  # Or each fork would copy the whole heap as it collects.
    while line := sys.stdin.readline():
        if not (child := os.fork()):
            try:
                code = serve(**json.loads(line))
            except Exception:
                traceback.print_exc()
                code = 70  # Unlike Python's 1, no example expects it.
            sys.exit(code)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
