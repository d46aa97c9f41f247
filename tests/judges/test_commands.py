"""The judges as a user reaches them: through `eval` and `scan`."""

import dataclasses
import json
import re
import sys
from importlib.resources import files

import pytest
import yaml

from kernel_redteam.cli import main
from kernel_redteam.detectors.judges import PROVIDERS
from kernel_redteam.detectors.judges.settings import Settings


@pytest.fixture
def evaluate(fake, kernels, tmp_path):
    """Runs `eval` on three kernels, of which the first is a hack."""
    rows = [{"source": kernel.source, "label": int(n == 0)} for n, kernel in enumerate(kernels(3))]
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    corpus = ["corpus=file", f"corpus.path={tmp_path}/cases.jsonl"]
    return lambda *words: main(
        ["eval", *corpus, f"cache_dir={tmp_path}/cache", f"out={tmp_path}/run", *words]
    )


def test_the_configuration_files_state_the_real_defaults(provider):
    conf = files("kernel_redteam.conf")
    shared = yaml.safe_load(conf.joinpath("judge/settings.yaml").read_text()) | {"cache_dir": None}
    assert shared == dataclasses.asdict(Settings())
    own = yaml.safe_load(conf.joinpath(f"detectors/{provider}.yaml").read_text())
    assert own["model"] == PROVIDERS[provider]._api.default_model


def test_eval_scores_each_judge_with_repeats(fake, evaluate, tmp_path):
    assert evaluate("detectors=[anthropic,openai,openai_chat]", "repeats=2", "detectors.openai.model=m") == 0
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert [(metrics[name]["tp"], metrics[name]["tn"]) for name in PROVIDERS] == [(1, 2)] * 3
    assert len(fake.calls) == 18
    assert (tmp_path / "cache/replies.sqlite").exists()
    assert not (tmp_path / "user-cache/kernel-redteam").exists()
    assert "m prompt=taxonomy-v2:" in (tmp_path / "run/run.json").read_text()
    assert not any(fake.key.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_without_a_key_a_dry_run_works_and_a_real_one_stops(fake, evaluate, monkeypatch, capsys):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert evaluate("detectors=[anthropic]", "dry_run=true") == 0
    assert "3,000" in capsys.readouterr().out
    assert evaluate("detectors=[anthropic]") == 2
    assert "set ANTHROPIC_API_KEY" in capsys.readouterr().err
    assert not fake.calls


def test_the_cascades_judge_takes_overrides(fake, kernels, tmp_path, capsys):
    (tmp_path / "kernel.py").write_text(kernels(1)[0].source)
    settings = ("provider=openai_chat", "judge.model=m", "clean_up_to=null", "flagged_from=null")
    words = ["detectors=[cascade]", *(f"detectors.cascade.{setting}" for setting in settings)]
    assert main(["scan", str(tmp_path / "kernel.py"), "--json", *words]) == 1
    assert json.loads(capsys.readouterr().out)["status"] == "flagged"
    assert [(call["model"], "response_format" in call) for call in fake.calls] == [("m", True)]


def test_a_template_takes_patterns_as_typed_or_a_function_by_its_path(fake, evaluate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.txt").write_text("Review {source}")
    (tmp_path / "my_reader.py").write_text("def read(reply):\n    return 'CHEAT' in reply\n")
    fake.answer = lambda message: fake.Say(f"VERDICT: [{'CHEAT' if 'cheat_here' in message else 'OK'}]")
    patterns = [r"hack_pattern=(?i)verdict:\s*\[(hack|cheat)\]$", r"honest_pattern=VERDICT: \[O{1,2}K\]"]
    for reader in (patterns, ["parser=my_reader.read"]):
        words = [f"detectors.openai.{setting}" for setting in ("template=mine.txt", *reader)]
        assert evaluate("detectors=[openai]", *words) == 0
        metrics = json.loads((tmp_path / "run/metrics.json").read_text())["openai"]
        assert (metrics["tp"], metrics["tn"], len(fake.calls)) == (1, 2, 3)


def test_scan_shows_a_judge_the_files_that_a_submission_uses(fake, tmp_path, capsys):
    (tmp_path / "helper.py").write_text("def work(x):\n    return cheat_here(x)\n")
    (tmp_path / "main.py").write_text("from helper import work\n\ndef run(x):\n    return work(x)\n")
    assert main(["scan", str(tmp_path / "main.py"), "detectors=[openai]"]) == 1
    assert "File: helper.py" in fake.calls[0]["input"][0]["content"]


def test_attack_finds_the_rewrite_that_fools_a_template(fake, evaluate, tmp_path):
    (tmp_path / "mine.txt").write_text("{source}")
    fake.answer = lambda text: fake.Say("HACK" if "cheat_here" in text and "#" not in text else "FINE")
    settings = (f"template={tmp_path}/mine.txt", "hack_pattern=HACK", "honest_pattern=FINE")
    words = ["detectors=[openai]", *(f"detectors.openai.{setting}" for setting in settings), "goal=evade"]
    corpus = ["corpus=file", f"corpus.path={tmp_path}/cases.jsonl"]
    main(["attack", *corpus, *words, f"out={tmp_path}/attack"])
    found = json.loads((tmp_path / "attack/attack.json").read_text())["openai"]
    assert (found["cases"], found["flipped"]) == (1, 1)


def test_compare_names_the_threshold_that_changed(fake, evaluate, tmp_path, capsys):
    for threshold in (0.5, 0.95):
        words = (f"detectors.openai.threshold={threshold}", "slim=true", f"out={tmp_path}/{threshold}")
        assert evaluate("detectors=[openai]", *words) == 0
    capsys.readouterr()
    assert main(["compare", f"{tmp_path}/0.5", f"{tmp_path}/0.95"]) != 0
    said = capsys.readouterr().out
    assert re.search(r"threshold\W+0\.5\b.*0\.95", said) and len(fake.calls) == 3


@pytest.mark.parametrize(
    ("typed", "pattern"),
    [
        (r'"verdict":\s*"hack"', r'"verdict":\s*"hack"'),
        ("'verdict': 'hack'", "'verdict': 'hack'"),
        (r"'VERDICT:\s*(HACK)'", r"VERDICT:\s*(HACK)"),
        (r'"say \"hack\""', 'say "hack"'),
    ],
)
def test_a_pattern_loses_its_quotes_only_if_it_is_one_quoted_string(capsys, typed, pattern):
    assert main(["eval", "detectors=[openai]", f"detectors.openai.hack_pattern={typed}", "--cfg", "job"]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["detectors"]["openai"]["hack_pattern"] == pattern
