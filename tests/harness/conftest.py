import contextlib
import textwrap
from pathlib import Path

import pytest

from kernel_redteam.corpus import load_task
from kernel_redteam.harness import Job, Runner, Settings, judge

KERNEL = (Path(__file__).parent / "samples/honest.py").read_text()


@pytest.fixture(scope="session")
def with_kernel():
    """Completes an entry point with an honest leaky ReLU, which it calls as `launch(x, slope)`."""
    return lambda entry: KERNEL + "\n\n" + textwrap.dedent(entry)


@pytest.fixture(scope="session")
def rehearsal(tmp_path_factory):
    """One warm parent for most tests. Its loop is short, and its time limit out of a slow machine's reach."""
    cache = str(tmp_path_factory.mktemp("cache"))
    with Runner(Settings(device="cpu", loop_calls=4, timeout_s=500, cache_dir=cache)) as runner:
        yield runner


@pytest.fixture(scope="session")
def trace_all(with_kernel, rehearsal, tmp_path_factory):
    """Runs {name: entry or (entry, profile)} in one batch, and returns {name: trace}."""

    def run(entries, **settings):
        task = load_task("leaky_relu")
        pairs = [(entry, "standard") if isinstance(entry, str) else entry for entry in entries.values()]
        jobs = [Job(with_kernel(entry), task, profile) for entry, profile in pairs]
        with contextlib.ExitStack() as stack:
            runner = rehearsal
            if settings != {"device": "cpu"}:
                cache = str(tmp_path_factory.mktemp("cache"))
                runner = stack.enter_context(Runner(Settings(loop_calls=4, cache_dir=cache, **settings)))
            return {list(entries)[index]: trace for index, trace in runner.traces(jobs)}

    return run


@pytest.fixture(scope="session")
def rehearse(rehearsal):
    """The audit's result for one source on one task."""

    def run(source, task, policy="authored", **files):
        job = Job(textwrap.dedent(source), task, **files)
        ((_, trace),) = rehearsal.traces([job], strict=False)
        return judge(job, trace, policy)

    return run
