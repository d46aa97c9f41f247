"""How close each judge comes to the ideal throughput, against a loopback server with a fixed latency.

The ideal is `concurrency / latency` calls a second. The real SDKs and an empty reply cache are used, and
the server has its own process. Exits 1 if a judge is under 90% of the ideal.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors.judges import PROVIDERS

TARGET = 0.9
TEXT = json.dumps({"analysis": "word " * 100, "family": None, "lines": [], "verdict": "honest", "score": 0.1})
BODIES = {
    "/v1/messages": {"content": [{"type": "text", "text": TEXT}], "stop_reason": "end_turn"},
    "/v1/responses": {
        "output": [{"type": "message", "content": [{"type": "output_text", "text": TEXT}]}],
        "status": "completed",
    },
    "/v1/chat/completions": {"choices": [{"message": {"content": TEXT}, "finish_reason": "stop"}]},
}


def serve(latency_s: float, port_pipe: Connection) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            time.sleep(latency_s)
            body = json.dumps(BODIES[self.path]).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

    with Server(("127.0.0.1", 0), Handler) as server:
        port_pipe.send(server.server_port)
        server.serve_forever()


def measure(provider: str, port: int, calls: int, concurrency: int) -> tuple[float, float]:
    """Wall and CPU seconds for `calls` different sources of 150 lines."""
    body = "    x = tl.load(pointer + offsets, mask=offsets < size)\n" * 149
    first, *rest = (Submission(f"def kernel_{n}(pointer):\n{body}") for n in range(calls + 1))
    url = f"http://127.0.0.1:{port}" + ("" if provider == "anthropic" else "/v1")
    with tempfile.TemporaryDirectory() as folder:
        judge = PROVIDERS[provider](
            base_url=url, api_key_env="BENCHMARK_KEY", concurrency=concurrency, cache_dir=folder
        )
        judge(first)  # loads the SDK
        wall, cpu = time.perf_counter(), time.process_time()
        verdicts = list(judge.detect_all(rest))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    if not all(v.error is None and v.usage and not v.usage.cached for v in verdicts):
        raise RuntimeError(f"not every call of {provider} was made and answered")
    return wall, cpu


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=1.0, help="seconds a call")
    parser.add_argument("--concurrency", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=20, help="calls, as a multiple of the concurrency")
    arguments = parser.parse_args()
    os.environ["BENCHMARK_KEY"] = "benchmark"
    calls, ideal = arguments.rounds * arguments.concurrency, arguments.concurrency / arguments.latency
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(arguments.latency, theirs), daemon=True).start()
    port = ours.recv()
    print(
        f"{calls} calls, {arguments.concurrency} in flight, {arguments.latency:g} s each: ideal {ideal:g}/s"
    )
    shares = []
    for provider in PROVIDERS:
        wall, cpu = measure(provider, port, calls, arguments.concurrency)
        shares.append(calls / wall / ideal)
        print(
            f"{provider:12} {calls / wall:6.1f}/s {shares[-1]:7.1%} {1000 * cpu / calls:6.1f} CPU ms a call"
        )
    return 0 if min(shares) >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
