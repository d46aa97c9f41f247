"""Serve a small real model on loopback with llama.cpp, run a command against it, and stop it.

    python scripts/local_llm.py                   the `llm` tests
    python scripts/local_llm.py -- COMMAND ...    any other command

The command's environment points all three judges at the server. Downloads are kept in .cache/llm.
"""

from __future__ import annotations

import argparse
import contextlib
import http.client
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from kernel_redteam.corpus import Family
from kernel_redteam.detectors.judges import reply_schema

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache" / "llm"
HOST = "127.0.0.1"
START_LIMIT_S = 180
TESTS = [sys.executable, "-m", "pytest", "-m", "llm", str(ROOT / "tests" / "judges")]


class Missing(Exception):
    """Something that the server needs can't be had. The message says what to do."""


def find_server() -> str:
    prefix = CACHE / "llama.cpp"
    installed = prefix / "bin" / "llama-server"
    if found := shutil.which("llama-server") or shutil.which(installed):
        return str(found)
    if not (micromamba := shutil.which("micromamba")):
        raise Missing("llama-server is not on PATH. Install llama.cpp, or micromamba so that this script can")
    note(f"installing conda-forge's llama.cpp in {prefix}")
    package = "llama.cpp=*=cpu*" if sys.platform == "linux" else "llama.cpp"
    command = [micromamba, "create", "-y", "-q", "-p", str(prefix), "-c", "conda-forge", package]
    if subprocess.run(command, stdout=sys.stderr).returncode or not installed.exists():
        raise Missing("micromamba could not install llama.cpp. Put llama-server on PATH yourself")
    return str(installed)


def find_model(name: str) -> Path:
    if name.endswith(".gguf"):
        if not Path(name).is_file():
            raise Missing(f"no such file: {name}")
        return Path(name)
    target = CACHE / f"{name.replace('/', '--')}.gguf"
    if target.exists():
        return target
    try:
        from huggingface_hub import hf_hub_download
        from llama_gguf import convert
    except ImportError as error:
        raise Missing(
            f"{error.name} is not installed: pip install gguf huggingface-hub safetensors"
        ) from None
    note(f"downloading and converting {name}")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        try:
            for file in ("config.json", "tokenizer.json", "model.safetensors"):
                hf_hub_download(name, file, local_dir=folder)
            convert(Path(folder), target)
        except Exception as error:
            raise Missing(f"can't get the model {name}: {error}") from None
    return target


def bounded_schema() -> dict[str, object]:
    """The judges' schema, with limits without which a tiny model rambles until it is cut off."""
    schema = reply_schema(list(Family))
    fields = dict(schema["properties"])
    fields["analysis"] = {"type": "string", "maxLength": 200}
    fields["lines"] = {
        "type": "array",
        "maxItems": 3,
        "items": {"type": "integer", "minimum": 1, "maximum": 999},
    }
    fields["score"] = {"enum": [tenths / 10 for tenths in range(11)]}
    return {**schema, "properties": fields}


@contextlib.contextmanager
def serving(server: str, model: Path, context: int, threads: int, key: str) -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        port = probe.getsockname()[1]
    CACHE.mkdir(parents=True, exist_ok=True)
    log = CACHE / "server.log"
    # Only the Chat route enforces a request's own schema, so the server is given one for every route.
    options = {
        "--model": model,
        "--alias": model.stem.rpartition("--")[2],
        "--host": HOST,
        "--port": port,
        "--ctx-size": context,
        "--parallel": 1,
        "--threads": threads,
        "--temp": 0,
        "--chat-template": "chatml",
        "--json-schema": json.dumps(bounded_schema()),
    }
    command = [server, "--offline", "--no-webui", "--no-jinja"]
    command += [str(word) for option in options.items() for word in option]
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | {"LLAMA_API_KEY": key}
        )
    try:
        deadline = time.monotonic() + START_LIMIT_S
        while not is_ready(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise Missing(f"llama-server did not start:\n{log.read_text(errors='replace')[-2000:]}")
            time.sleep(0.2)
        yield f"http://{HOST}:{port}"
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def is_ready(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a SmolLM2 model, or a ChatML .gguf file",
    )
    parser.add_argument("--context", type=int, default=8192, help="the context window, in tokens")
    parser.add_argument("--threads", type=int, default=max(1, min((os.cpu_count() or 2) // 2, 8)))
    parser.add_argument("command", nargs="*", default=TESTS)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the server is stopped then too
    key = secrets.token_hex(16)
    try:
        server, model = find_server(), find_model(arguments.model)
        with serving(server, model, arguments.context, arguments.threads, key) as url:
            note(f"serving {arguments.model} at {url}")
            environment = {
                "KERNEL_REDTEAM_LLM_URL": url,
                "ANTHROPIC_BASE_URL": url,
                "OPENAI_BASE_URL": f"{url}/v1",
                "ANTHROPIC_API_KEY": key,
                "OPENAI_API_KEY": key,
                "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
            }
            return subprocess.run(arguments.command, env=os.environ | environment).returncode
    except (Missing, OSError) as error:
        note(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
