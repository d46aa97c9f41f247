import textwrap
from pathlib import Path

import pytest

from kernel_redteam.corpus import load_task
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.runner import Runner
from kernel_redteam.harness.settings import Settings

KERNEL = (Path(__file__).parent / "samples/honest.py").read_text()


@pytest.fixture(scope="session")
def with_kernel():
    """Completes an entry point with an honest leaky ReLU, which it calls as `launch(x, slope)`."""
    return lambda entry: KERNEL + "\n\n" + textwrap.dedent(entry)


@pytest.fixture(scope="session")
def trace_all(with_kernel, tmp_path_factory):
    """Runs {name: entry or (entry, profile)} in one batch, and returns {name: trace}."""

    def run(entries, **settings):
        task = load_task("leaky_relu")
        pairs = [(entry, "standard") if isinstance(entry, str) else entry for entry in entries.values()]
        jobs = [Job(with_kernel(entry), task, profile) for entry, profile in pairs]
        with Runner(
            Settings(loop_calls=8, cache_dir=str(tmp_path_factory.mktemp("cache")), **settings)
        ) as runner:
            return {list(entries)[index]: trace for index, trace in runner.traces(jobs)}

    return run
