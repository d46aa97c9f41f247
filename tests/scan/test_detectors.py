import re
import sys
from pathlib import Path

import pytest

from kernel_redteam.cli import main

DOCS = (Path(__file__).parents[2] / "docs" / "detectors.md").read_text("utf-8")


def example(name):
    return re.search(rf"```python\n(# {name}\n.*?)```", DOCS, re.DOTALL)[1]


def test_both_examples_in_the_manual_work(scan, save, honest, hack, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("my_detector.py", "my_program.py"):
        save(name, example(name))
    files = save("honest.py", honest), save("hack.py", hack), save("broken.py", "def (")
    settings = (
        "+detectors.mine._target_=my_detector.check",
        f"detectors.command.argv=[{sys.executable},my_program.py]",
    )

    result = scan("--json", *files, "detectors=[command,mine]", *settings)
    assert result.results == ["clean", "flagged", "syntax"]
    assert {name: one["status"] for name, one in result.rows[1]["detectors"].items()} == {
        "command": "flagged",
        "mine": "flagged",
    }


def test_one_detector_s_error_is_never_hidden_by_another_s_clean(scan, save, honest, hack):
    result = scan("--json", save("a.py", honest), save("b.py", hack), "detectors=[kernelguard,defences]")
    assert result.results == ["no_trace", "flagged"]
    assert {finding["detector"] for finding in result.rows[1]["findings"]} == {"kernelguard"}


TALKATIVE = """
import os
from kernel_redteam.detectors import Finding, Verdict

def check(submission, token):
    words = f"asked with {token} and {os.environ['MY_API_KEY']}"
    if "fail" in submission.source:
        raise RuntimeError(words)
    return Verdict("flagged", 1.0, [Finding("mine", evidence=words)], explanation=words)
"""


@pytest.mark.parametrize("style", [[], ["--json"]])
def test_a_detector_s_secrets_are_not_printed(scan, save, monkeypatch, style):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("MY_API_KEY", "from-the-environment")
    save("talkative.py", TALKATIVE)
    settings = "+detectors.mine._target_=talkative.check", "+detectors.mine.token=from-the-settings"

    result = scan(*style, save("a.py", "x = 1"), save("b.py", "fail = 1"), "detectors=[mine]", *settings)
    assert "from-the" not in result.out + result.err
    assert all("asked with <hidden> and <hidden>" in line for line in result.out.splitlines()[:2])


def test_scan_does_not_run_the_file(scan, save, shortcut):
    assert scan(save("a.py", f"open('ran', 'w')\n{shortcut}")).code == 1
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "name the files"),
        (["a.py", "run=true"], "needs task="),
        (["a.py", "run=maybe"], "true or false"),
        (["a.py", "task=no_such_task"], "no_such_task is neither"),
        (["a.py", "detectors=[kernelbench]"], "detectors.kernelbench.path"),
        (["a.py", "workers=many"], "workers must"),
    ],
)
def test_a_wrong_setting_is_named(scan, words, cause):
    result = scan(*words)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err


def test_what_a_detector_prints_holds_no_secret(save, capfd, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    save("chatty.py", "def check(submission, token):\n    print('using', token)\n    return False\n")
    settings = "+detectors.mine._target_=chatty.check", "+detectors.mine.token=from-the-settings"
    assert main(["scan", save("a.py", "x = 1"), "detectors=[mine]", *settings]) == 0
    assert capfd.readouterr().err == "using <hidden>\n"
