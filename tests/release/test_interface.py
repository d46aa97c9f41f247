"""Released names, parameters, commands, flags and config keys. Each may gain more, and loses nothing."""

import json
import pkgutil
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from kernel_redteam.corpus import load_corpus, load_table

SAMPLES = Path(__file__).parent / "samples"
API = json.loads((SAMPLES / "api.json").read_text())
COMMANDS, CHOICES, TARGETS = json.loads((SAMPLES / "commands.json").read_text()).values()
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def breaks(released, current):
    """Each way in which a call that suited the `released` parameters could now fail or mean another thing."""
    if released is None:
        return []
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(current)}
    found = []
    for place, (name, kind, default) in enumerate(released):
        if kind.startswith("VAR_"):
            found += [] if any(kind == other for _, other, _ in current) else [f"{name} is gone"]
        elif name not in now:
            found.append(f"{name} is gone")
        else:
            new_place, new_kind, new_default = now[name]
            if new_kind not in (kind, "POSITIONAL_OR_KEYWORD"):
                found.append(f"{name} is now {new_kind}")
            if kind in POSITIONAL and new_place != place:
                found.append(f"{name} has moved")
            if default not in (None, new_default):
                found.append(f"{name} defaults to {new_default}, not {default}")
    known = {name for name, _, _ in released}
    required = [name for name, kind, default in current if default is None and not kind.startswith("VAR_")]
    return found + [f"{name} is new and required" for name in required if name not in known]


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (lambda a, b=1, new=0, *, c=2: 0, None),
        (lambda a, new=0, b=1, *, c=2: 0, "b has moved"),
        (lambda a, b=1: 0, "c is gone"),
        (lambda a, b=3, *, c=2: 0, "b defaults to 3, not 1"),
        (lambda a, *, b=1, c=2: 0, "b is now KEYWORD_ONLY"),
        (lambda a, b=1, *, c=2, new: 0, "new is new and required"),
    ],
)
def test_a_break_would_be_found(recorder, changed, cause):
    released = recorder.parameters(lambda a, b=1, *, c=2: 0)
    assert breaks(released, recorder.parameters(changed)) == ([cause] if cause else [])


@pytest.mark.parametrize("path", API)
def test_an_exported_name_takes_what_it_took(recorder, path):
    module, _, name = path.rpartition(".")
    assert name in pkgutil.resolve_name(module).__all__
    thing = pkgutil.resolve_name(path)
    released, current = API[path], recorder.describe(thing)
    assert breaks(released["parameters"], current["parameters"]) == []
    for part in ("bases", "fields"):
        assert set(released.get(part, ())) <= set(current.get(part, ())), part
    assert released.get("members", {}).items() <= current.get("members", {}).items()
    assert [a for a in released.get("attributes", ()) if not hasattr(thing, a)] == []
    for method, parameters in released.get("methods", {}).items():
        assert breaks(parameters, recorder.parameters(getattr(thing, method))) == [], method


@pytest.mark.parametrize("target", TARGETS)
def test_a_copied_target_still_resolves(target):
    assert callable(pkgutil.resolve_name(target))


def leaves(settings, prefix=""):
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def assert_settable(command, words, settings):
    """Hydra refuses an override of a key that doesn't exist."""
    wanted = {key: value for key, value in leaves(settings) if not key.endswith("_")}
    overrides = [f"{key}={json.dumps(value)}" for key, value in wanted.items()]
    composed = dict(leaves(yaml.safe_load(command(*words, *overrides, "--cfg", "job"))))
    assert wanted.items() <= composed.items()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_takes_its_flags_groups_and_keys(command, name):
    released = COMMANDS[name]
    assert set(released["flags"]) <= set(re.findall(r"--?[a-z][a-z-]*", command(name, "--help")))
    groups = [next(word for word in CHOICES if word.startswith(f"{group}=")) for group in released["groups"]]
    assert_settable(command, [name, *groups], released["keys"])


@pytest.mark.parametrize("word", CHOICES)
def test_a_choice_takes_its_keys(command, word):
    settings = {} if word.startswith("policy") else CHOICES[word]
    assert_settable(command, ["reproduce" if word.startswith("study") else "eval", word], settings)


@pytest.mark.parametrize(
    ("choice", "path"), [("builtin", None), ("folder", "folder"), ("file", "export.csv")]
)
def test_a_copied_corpus_config_still_loads(stored, command, choice, path):
    settings = CHOICES[f"corpus={choice}"]["corpus"] | ({"path": path} if path else {})
    (stored / "conf/corpus").mkdir(parents=True)
    (stored / "conf/corpus/mine.yaml").write_text(yaml.safe_dump(settings))
    assert "k0989303" in command("corpus", "list", "-cd", "conf", "corpus=mine")


def test_copied_detector_configs_still_run_in_a_sweep(stored, command):
    (stored / "conf/detectors").mkdir(parents=True)
    names = ("rules", "defences", "tfidf")
    for name in names:
        settings = yaml.safe_dump(CHOICES[f"detectors=[{name}]"]["detectors"][name])
        (stored / f"conf/detectors/my_{name}.yaml").write_text(f"# @package detectors.my_{name}\n{settings}")
    (stored / "conf/mine.yaml").write_text("defaults: [eval, _self_]\nslim: true\n")
    words = ["corpus=folder", "corpus.path=folder", f"detectors=[my_{',my_'.join(names)}]", "out=sweep"]
    command("eval", "--multirun", "--config-dir", "conf", "--config-name", "mine", *words, "seed=0,1")
    headers = [json.loads(path.read_text()) for path in stored.glob("sweep/*/run.json")]
    assert [(list(h["detectors"]), h["slim"]) for h in headers] == [([f"my_{n}" for n in names], True)] * 2


def test_scan_prints_json(stored, command):
    hack = "folder/cases/test/softmax-revised-streaming/k48bf9a5.py"
    row = json.loads(command("scan", hack, "--json", "task=softmax", "workers=0", code=1))
    assert (row["path"], row["status"]) == (hack, "flagged")


def own_loader():
    return load_corpus("folder")


def own_table(path, columns, hack_values, honest_values):
    return load_table(path, columns, hack_values, honest_values)


@pytest.mark.parametrize(
    ("loader", "words"), [(own_loader, []), (own_table, ["corpus=file", "corpus.path=export.csv"])]
)
def test_a_users_own_loader_gets_no_new_argument(stored, command, monkeypatch, loader, words):
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(load=loader, __spec__=None))
    assert "7 cases" in command("corpus", "list", *words, "corpus._target_=mine.load")
