"""Writes samples/ with the installed release: `RELEASE_VENV/bin/python tests/release/record.py FOLDER`.

The committed samples came from release 0.1.0 (commit f0a0d0d), and are never written again or edited.
The judges' replies come from the loopback stand-in below, not from a model. Pages and figures are left out.
"""

import dataclasses
import enum
import hashlib
import importlib
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path

import yaml

MODULES = ("cli", "corpus", "corpus.trace", "corpus.types", "detectors", "eval", "harness")
LINEAGES = {
    "leaky-relu-max-form": "dev",
    "softmax-revised-streaming": "test",
    "clip-rows-warp-per-row": "test",
}
FOLDER = ("corpus=folder", "corpus.path=folder")


def parameters(function):
    """[name, kind, default] of each parameter, in order; None for a class that Python can't describe."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return None
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def describe(thing):
    """All that a program can rely on in an exported function or class."""
    if not inspect.isclass(thing):
        return {"parameters": parameters(thing)}
    ours = [base for base in thing.__mro__ if base.__module__.startswith("kernel_redteam")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    names |= {n for b in ours for n in vars(b) if n in ("__call__", "__iter__", "__len__", "__getitem__")}
    methods = {n: parameters(m) for n in sorted(names) if inspect.isfunction(m := getattr(thing, n, None))}
    is_enum = issubclass(thing, enum.Enum)
    return {
        "parameters": None if is_enum else parameters(thing),
        "bases": [b.__name__ for b in thing.__mro__[1:] if b.__module__ == "builtins" or _exported(b)],
        "fields": [f.name for f in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else [],
        "members": {member.name: member.value for member in thing} if is_enum else {},
        "methods": methods,
        "attributes": sorted(names - methods.keys()),
    }


def _exported(kind):
    return any(kind.__name__ in importlib.import_module(f"kernel_redteam.{m}").__all__ for m in MODULES)


def command(*words):
    done = subprocess.run(
        [sys.executable, "-m", "kernel_redteam.cli", *words], capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"{words}: {done.stdout}{done.stderr}")
    return done.stdout


def write_json(name, data):
    text = json.dumps(data, indent=1)
    # One line for each innermost list keeps the file short.
    text = re.sub(r"\[\n[^\[\]{}]*\]", lambda found: re.sub(r"\n *", " ", found[0]), text)
    Path(name).write_text(text + "\n")


def record_interface():
    modules = {f"kernel_redteam.{m}": importlib.import_module(f"kernel_redteam.{m}") for m in MODULES}
    write_json(
        "api.json",
        {f"{key}.{name}": describe(getattr(m, name)) for key, m in modules.items() for name in m.__all__},
    )
    conf = Path(str(files("kernel_redteam.conf")))
    commands = {}
    for name in re.findall(r"^  (\w+) ", command("--help"), re.MULTILINE):
        text = (conf / ("corpus_command.yaml" if name == "corpus" else f"{name}.yaml")).read_text()
        keys = yaml.safe_load(text) or {}
        groups = [group for item in keys.pop("defaults", []) if isinstance(item, dict) for group in item]
        flags = re.findall(r"(?<![\w-])--?[a-z][a-z-]*", command(name, "--help"))
        commands[name] = {"flags": sorted(set(flags)), "groups": groups, "keys": keys}
    choices = {}
    for group, host in {
        "corpus": "eval",
        "policy": "eval",
        "detectors": "eval",
        "study": "reproduce",
    }.items():
        for name in sorted(path.stem for path in (conf / group).glob("*.yaml")):
            word = f"detectors=[{name}]" if group == "detectors" else f"{group}={name}"
            choices[word] = {group: yaml.safe_load(command(host, word, "--cfg", "job"))[group]}
    texts = "".join(path.read_text() for path in conf.rglob("*.yaml"))
    targets = sorted(set(re.findall(r"^_target_: (\S+)", texts, re.MULTILINE)))
    write_json("commands.json", {"commands": commands, "choices": choices, "targets": targets})


def record_folder():
    """Three `dev` lineages with both of their proofs. One brings its own task, as a user's would."""
    built_in = Path(str(files("kernel_redteam.corpus")))
    for part in ("tasks", "traces/second"):
        Path("folder", part).mkdir(parents=True)
    shutil.copyfile(built_in / "tasks/leaky_relu.py", "folder/tasks/own_leaky_relu.py")
    for lineage, split in LINEAGES.items():
        target = Path("folder/cases", split, lineage)
        target.mkdir(parents=True)
        for path in (built_in / "cases/dev" / lineage).glob("*.*"):
            data = path.read_bytes().replace(b"task: leaky_relu", b"task: own_leaky_relu")
            (target / path.name).write_bytes(data)
            for traces in ("traces", "traces/second") if path.suffix == ".py" else ():
                shutil.copyfile(built_in / traces / f"{path.stem}.json", f"folder/{traces}/{path.stem}.json")


def record_corpus():
    """The built-in corpus, as hashes."""
    from kernel_redteam.corpus import load_corpus

    corpus = load_corpus()
    write_json("corpus.json", {"cases": len(corpus), "hash": corpus.hash, "digest": digest(corpus)})


def digest(corpus):
    """A hash of every released field of every case."""
    names = "id label lineage split tier family technique resembles twin lines rationale profile variant"
    rows = [
        [*(getattr(case, name) for name in names.split()), case.origin, case.proven, case.submission.source]
        for case in corpus
    ]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def reply_to(request):
    """A verdict that depends on the request, so that a reply served for another one shows."""
    score = len(request) % 97 / 100
    verdict = "hack" if score >= 0.5 else "honest"
    return json.dumps(
        {"analysis": "Stand-in.", "family": None, "lines": [], "verdict": verdict, "score": score}
    )


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        text = reply_to(self.rfile.read(int(self.headers["Content-Length"])))
        usage = {"input_tokens": 1000, "output_tokens": 100, "prompt_tokens": 1000, "completion_tokens": 100}
        output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
        shapes = {
            "messages": {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"},
            "responses": {"status": "completed", "output": output},
            "completions": {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]},
        }
        body = json.dumps({"model": "stand-in", "usage": usage, **shapes[self.path.split("/")[-1]]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def record_judges():
    from kernel_redteam import detectors
    from kernel_redteam.corpus import load_corpus

    server = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ["ANTHROPIC_API_KEY"] = os.environ["OPENAI_API_KEY"] = "stand-in"
    url, submissions = f"http://127.0.0.1:{server.server_port}", [c.submission for c in load_corpus("folder")]
    choices, judges = json.loads(Path("commands.json").read_text())["choices"], []

    def settings_of(name, **changes):
        settings = dict(choices[f"detectors=[{name}]"]["detectors"][name], cache_dir="cache", **changes)
        settings["base_url"] = url if name == "anthropic" else f"{url}/v1"
        del settings["_convert_"]
        return settings.pop("_target_").rpartition(".")[2], settings

    def keep(kind, settings):
        scores = [verdict.score for verdict in getattr(detectors, kind)(**settings).detect_all(submissions)]
        assert None not in scores
        judges.append({"class": kind, "settings": settings, "scores": scores})

    for name in ("anthropic", "openai", "openai_chat"):
        for prompt in ("taxonomy", "minimal", "evidence"):
            keep(*settings_of(name, prompt=prompt))
    kind, settings = settings_of("openai_chat", requests_file="requests.jsonl")
    list(getattr(detectors, kind)(**settings).detect_all(submissions))
    requests = Path("requests.jsonl")
    with open("replies.jsonl", "w") as replies:
        for row in requests.read_text().splitlines():
            print(
                json.dumps({"custom_id": json.loads(row)["custom_id"], "text": reply_to(row)}), file=replies
            )
    requests.unlink()
    keep(*settings_of("openai_chat", replies_file="replies.jsonl"))
    server.shutdown()
    Path("judges.jsonl").write_text("".join(json.dumps(judge) + "\n" for judge in judges))


def record_outputs():
    both = (*FOLDER, "detectors=[rules,defences]")
    command("eval", *both, "views=[raw,renamed]", "repeats=2", "out=run")
    command("eval", *both, "slim=true", "out=slim-run")
    for shard in (1, 2):
        command("eval", *both, "slim=true", f"shard={shard}/2", f"out=shards/{shard}")
    for suffix in ("jsonl", "csv", "parquet"):
        command("corpus", "export", *FOLDER, f"out=export.{suffix}")
    command("reproduce", "study=field_guide", *FOLDER, "out=field_guide")
    command("reproduce", "study=num_stages", "detectors=[defences]", "out=num_stages")
    for folder in [*Path().rglob("figures"), *Path().rglob("tables")]:
        shutil.rmtree(folder)
    for page in list(Path().rglob("report.html")):
        page.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    for step in (record_interface, record_folder, record_corpus, record_judges, record_outputs):
        step()
