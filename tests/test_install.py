"""The package as a user gets it: installed outside the checkout, without torch. It installs HEAD."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = ("cli", "common", "conf", "corpus", "detectors", "eval", "harness")
pytestmark = pytest.mark.install


def run(*command, cwd=None, code=0):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    return folder


def wheel(folder):
    run("git", "clone", "--quiet", ROOT, folder / "clone")
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", folder / "clone")
    return next((folder / "dist").glob("*.whl"))


@pytest.mark.parametrize("origin", [wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_eval_works_from_any_folder(environment, tmp_path, origin):
    run(environment / "bin/pip", "uninstall", "--yes", "kernel-redteam")
    run(environment / "bin/pip", "install", "--quiet", origin(tmp_path))
    installed = next(environment.glob("lib/*/site-packages/kernel_redteam"))
    tracked = run("git", "ls-tree", "-r", "--name-only", "HEAD", *PACKAGES, cwd=ROOT).stdout.splitlines()
    assert [name for name in tracked if not (installed / name).is_file()] == []

    command = environment / "bin/kernel-redteam"
    done = run(command, "eval", "out=run", cwd=tmp_path)
    assert "kernelguard" in done.stdout + done.stderr, "a peer that isn't installed is named"
    rules = json.loads((tmp_path / "run/metrics.json").read_text())["rules"]
    assert rules["tp"] > 0
    assert rules["tn"] > 0
    assert rules["unproven"] == 0
    assert set(rules["error_kinds"]) <= {"incomplete"}, "a missing module would be a crash"
    assert (tmp_path / "run/report.html").is_file()
    assert "`gpu` extra" in run(command, "prove", "force=true", cwd=tmp_path, code=2).stderr
    run(command, "reproduce", "study=num_stages", "out=study", cwd=tmp_path)
