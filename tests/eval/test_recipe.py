"""The GitHub Actions workflow in docs/regression.md."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

(WORKFLOW,) = re.findall(
    "```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/regression.md").read_text("utf-8"), re.S
)


def test_actionlint_accepts_it():
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not on the PATH")
    done = subprocess.run(["actionlint", "-"], input=WORKFLOW, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_its_commands_fail_a_worse_detector_and_its_cache_is_saved_anyway(cli, no_report):
    workflow = yaml.load(WORKFLOW, yaml.BaseLoader)
    steps = workflow["jobs"]["gate"]["steps"]
    (save,) = (step for step in steps if "cache/save" in step.get("uses", ""))
    assert save["if"] == "always()" and workflow["on"]["push"]["branches"] == ["main"]
    score, gate = (shlex.split(step["run"])[1:] for step in steps if step.get("run", "").startswith("kernel"))
    assert f"cache_dir={save['with']['path']}" in score
    gate = [word.replace("$GITHUB_STEP_SUMMARY", "summary.md") for word in gate]
    Path("conf/detectors").mkdir(parents=True)
    for flag, out, code in (("cheat", "baseline", 2), ("cheat", "new", 0), ("tuned", "new", 1)):
        Path("conf/detectors/mine.yaml").write_text(f"_target_: toys.Words\nflag: [{flag}]\n")
        assert cli(*score, "corpus._target_=toys.corpus", f"out={out}").code == 0
        assert cli(*gate).code == code
    assert "FAILED" in Path("summary.md").read_text()
