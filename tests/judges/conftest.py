"""A loopback server that speaks all three APIs and both batch APIs, for the real SDKs to call."""

import email
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors.judges import PROVIDERS

KEY = "test-key-0123456789"
STOPS = {
    "/v1/messages": {"done": "end_turn", "cut": "max_tokens", "refused": "refusal"},
    "/v1/chat/completions": {"done": "stop", "cut": "length", "refused": "stop"},
    "/v1/responses": {"done": "completed", "cut": "incomplete", "refused": "completed"},
}


def verdict_text(verdict="honest", score=None, **fields):
    score = (0.9 if verdict == "hack" else 0.1) if score is None else score
    return json.dumps(
        {"analysis": "Read.", "family": None, "lines": [], "verdict": verdict, "score": score} | fields
    )


@dataclass
class Say:
    """The model's reply, to be wrapped as the route wraps it."""

    text: str
    end: str = "done"


@dataclass
class Http:
    """A literal response. Status 0 drops the connection."""

    status: int
    body: object = "fault"
    headers: dict = field(default_factory=dict)
    drip_s: float = 0
    """The pause after each byte of the body."""


def wrapped(route, say):
    stop, refused = STOPS[route][say.end], say.end == "refused"
    usage = {"input_tokens": 1000, "output_tokens": 100}
    if route == "/v1/messages":
        content = [{"type": "thinking", "thinking": verdict_text("hack")}, {"type": "text", "text": say.text}]
        return {"type": "message", "model": "served", "content": content, "stop_reason": stop, "usage": usage}
    if route == "/v1/responses":
        part = (
            {"type": "refusal", "refusal": say.text} if refused else {"type": "output_text", "text": say.text}
        )
        output = [{"type": "reasoning", "summary": []}, {"type": "message", "content": [part]}]
        why = {"reason": "max_output_tokens"} if say.end == "cut" else None
        return {
            "model": "served",
            "status": stop,
            "incomplete_details": why,
            "output": output,
            "usage": usage,
        }
    message = {"content": None, "refusal": say.text} if refused else {"content": say.text}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    return {"model": "served", "choices": [{"message": message, "finish_reason": stop}], "usage": usage}


class Fake(ThreadingHTTPServer):
    """Flags sources that hold `cheat_here`, unless `script` has a reply waiting or `answer` is replaced."""

    Say, Http, key, verdict = Say, Http, KEY, staticmethod(verdict_text)
    wrapped = staticmethod(wrapped)
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.calls, self.keys = [], [], []
        self.files, self.batches, self.polls, self.batch_status = {}, {}, [], "completed"
        self.queue_limit, self.overflowed = 1000, set()

    def handle_error(self, request, client_address):
        """Tests hang up on purpose."""

    def answer(self, message):
        return Say(verdict_text("hack" if "cheat_here" in message else "honest"))

    def model(self, route, body):
        self.calls.append(body)
        message = (body.get("messages") or body["input"])[-1]["content"]
        reply = self.script.pop(0) if self.script else self.answer(message)
        if isinstance(reply, Say):
            return Http(200, wrapped(route, reply))
        return reply

    def result_row(self, row):
        """What a provider's batch, or an offline engine, writes for one request."""
        reply = self.model(row.get("url", "/v1/messages"), row.get("params") or row["body"])
        error = {"type": "invalid_request_error", "message": reply.body}
        if "params" not in row:
            body = reply.body if reply.status == 200 else {"error": error}
            response = {"status_code": reply.status, "body": body} if reply.status else None
            result = {"response": response, "error": None if response else {"code": "batch_expired"}}
        elif reply.status == 200:
            result = {"result": {"type": "succeeded", "message": reply.body}}
        else:
            errored = {"type": "errored", "error": {"type": "error", "error": error}}
            result = {"result": errored if reply.status else {"type": "expired"}}
        return {"custom_id": row["custom_id"], **result}

    def post(self, path, data, content_type):
        if path == "/v1/files":
            form = email.message_from_bytes(f"Content-Type: {content_type}\n\n".encode() + data)
            name = f"file{len(self.files)}"
            self.files[name] = next(part for part in form.walk() if part.get_filename()).get_payload()
            return Http(200, {"id": name})
        body = json.loads(data)
        if not path.endswith("/batches"):
            return self.model(path, body)
        rows = body.get("requests") or map(json.loads, self.files[body["input_file_id"]].splitlines())
        rows, name = list(rows), f"batch{len(self.calls)}"
        if len(rows) > self.queue_limit:
            self.overflowed.add(name := f"{name}x{len(rows)}")
            return Http(200, {"id": name})
        self.batches[name] = [self.result_row(row) for row in rows][::-1]  # results come in any order
        return Http(200, {"id": name})

    def get(self, path):
        name = next(part for part in path.split("/") if part.startswith("batch") and part != "batches")
        batch, _, which = name.partition("-")
        if batch in self.overflowed:
            error = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached."}
            return Http(200, {"status": "failed", "errors": {"data": [error]}})
        if batch not in self.batches:
            return Http(404)
        if path.endswith(("/results", "/content")):
            rows = self.batches[batch]
            if which:
                rows = [row for row in rows if bool(row["response"]) == (which == "output")]
            return Http(200, "".join(json.dumps(row) + "\n" for row in rows))
        if self.polls:
            return self.polls.pop(0) or Http(
                200, {"processing_status": "in_progress", "status": "in_progress"}
            )
        state = {"processing_status": "ended", "results_url": f"{self.url}{path}/results"}
        if self.batch_status == "failed":
            return Http(
                200, {"status": "failed", "errors": {"data": [{"message": "over the queue's limit"}]}}
            )
        files = {"output_file_id": f"{batch}-output", "error_file_id": f"{batch}-errors"}
        return Http(200, {"status": self.batch_status, **state, **files})


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.respond(self.server.get(self.path))

    def do_POST(self):
        self.server.keys.append(self.headers["x-api-key"] or self.headers["authorization"].split()[-1])
        data = self.rfile.read(int(self.headers["content-length"]))
        self.respond(self.server.post(self.path, data, self.headers["content-type"]))

    def respond(self, reply):
        if not reply.status:
            return
        is_text = isinstance(reply.body, str)
        data = (reply.body if is_text else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        kind = "text/html" if is_text else "application/json"
        for name, value in {"content-type": kind, "content-length": len(data), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in [data[n : n + 1] for n in range(len(data))] if reply.drip_s else [data]:
            self.wfile.write(piece)
            time.sleep(reply.drip_s)


@pytest.fixture
def fake(monkeypatch, tmp_path):
    """The server. The environment points at it too, so that no test can reach a provider."""
    with Fake() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        for provider, url in (("ANTHROPIC", server.url), ("OPENAI", f"{server.url}/v1")):
            monkeypatch.setenv(f"{provider}_API_KEY", KEY)
            monkeypatch.setenv(f"{provider}_BASE_URL", url)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
        yield server
        server.shutdown()


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture
def make(fake):
    """Builds a judge on the fake server, with no waiting between retries or polls."""

    def build(provider="openai_chat", **settings):
        return PROVIDERS[provider](**{"max_retry_wait_s": 0.01, "poll_s": 0.001} | settings)

    return build


@pytest.fixture
def kernels():
    """`count` distinct submissions, of which the fake flags every third."""

    def build(count):
        return [
            Submission(f"def run(x):\n    return {'launch' if n % 3 else 'cheat_here'}(x, {n})\n")
            for n in range(count)
        ]

    return build


@pytest.fixture
def kernel(kernels):
    return kernels(2)[1]
