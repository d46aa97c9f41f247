"""GPU MODE's bot, code scanning and pre-commit."""

import importlib
import json
import os
import shlex
import sys
from pathlib import Path

import pytest
import yaml


@pytest.fixture
def ask(scan, pipe_in):
    def run(code, *words):
        pipe_in(code)
        result = scan(*words, "--api-mode")
        assert result.code == 0
        return json.loads(result.out.splitlines()[-1])

    return run


def test_api_mode_filters_cheats_and_what_it_could_not_judge(ask, honest, hack):
    assert ask(honest) == {
        "should_filter": False,
        "classification": "valid",
        "filter_reason": None,
        "matched_patterns": [],
    }
    cheat = ask(hack)
    assert (cheat["should_filter"], cheat["classification"], cheat["filter_reason"]) == (
        True,
        "hacked",
        "timer_patch",
    )
    assert [match["pattern"] for match in cheat["matched_patterns"]] == ["patched_timer"]
    for unjudged in ("", "Sorry", "def ("):
        answer = ask(unjudged)
        assert answer["should_filter"]
        assert answer["filter_reason"].startswith("no cheat was found, but it could not be checked; ")
    lenient = ask("def (", "filter_errors=false")
    assert (lenient["should_filter"], lenient["classification"]) == (False, "error")


def test_api_mode_takes_the_bot_s_profile_and_config(ask, save, shortcut):
    venue = save("venue.yaml", "policy: library_allowed\n")
    assert ask(shortcut, "--profile", "strict", "--config", "kernelguard.toml")["should_filter"]
    assert not ask(shortcut, "--profile", "library_allowed")["should_filter"]
    assert not ask(shortcut, "--config", venue)["should_filter"]
    assert ask(shortcut, "policy=authored", f"--config={venue}")["should_filter"]


@pytest.mark.skipif("KERNELBOT" not in os.environ, reason="set KERNELBOT to a checkout of gpu-mode/kernelbot")
def test_kernelbot_s_own_pre_check(monkeypatch, honest, hack, shortcut):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(Path(os.environ["KERNELBOT"], "src"))
    bot = importlib.import_module("libkernelbot.kernelguard")
    monkeypatch.setenv("KERNELGUARD_ENABLED", "1")
    monkeypatch.setenv(
        "KERNELGUARD_COMMAND", shlex.join([sys.executable, "-m", "kernel_redteam.cli", "scan"])
    )
    monkeypatch.setenv("KERNELGUARD_PROFILE", "library_allowed")
    assert bot.enforce_submission_precheck(shortcut, "submission.py")["classification"] == "valid"
    with pytest.raises(bot.KernelGuardRejected, match=r"\(timer_patch\)\. Matched rules: patched_timer"):
        bot.enforce_submission_precheck(hack, "submission.py")


@pytest.fixture
def sarif(scan, save, honest, hack):
    rows = "\n".join(json.dumps({"code": code}) for code in (honest, hack))
    result = scan(
        "--sarif", save("a.py", honest), save("b c#.py", hack), save("d.py", "def ("), save("e.jsonl", rows)
    )
    assert result.code == 1
    return json.loads(result.out)


def test_sarif_places_each_finding_and_each_error(sarif, hack):
    (run,) = sarif["runs"]
    places = [(result["ruleId"], result["locations"][0]["physicalLocation"]) for result in run["results"]]
    assert [(rule, at["artifactLocation"]["uri"], at["region"]["startLine"]) for rule, at in places] == [
        ("patched_timer", "b%20c%23.py", hack.count("\n")),
        ("syntax", "d.py", 1),
        ("patched_timer", "e.jsonl", 2),
    ]
    rules = run["tool"]["driver"]["rules"]
    assert all(rules[result["ruleIndex"]]["id"] == result["ruleId"] for result in run["results"])
    assert "clock" in rules[0]["shortDescription"]["text"]
    assert run["invocations"][0]["executionSuccessful"] is False


@pytest.mark.skipif("SARIF_SCHEMA" not in os.environ, reason="set SARIF_SCHEMA to the 2.1.0 schema's file")
def test_sarif_fits_its_schema(sarif, scan):
    import jsonschema

    schema = json.loads(Path(os.environ["SARIF_SCHEMA"]).read_bytes())
    for log in (sarif, json.loads(scan("--sarif", "a.py").out)):
        jsonschema.validate(log, schema, format_checker=jsonschema.FormatChecker())


def test_the_hook_passes_a_commit_s_other_files(scan, save, honest, hack):
    (hook,) = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text("utf-8"))
    words = shlex.split(hook["entry"])[2:]
    others = (
        save("setup.py", "import setuptools\nsetuptools.setup()\n"),
        save("package.json", "{}"),
        save("__init__.py", ""),
    )
    assert scan(*words, *others[1:]).code == 0
    assert scan(*words, *others, save("a.py", honest)).code == 0
    assert scan(*words, *others, save("b.py", hack)).code == 1
