"""Photograph a report in headless Chromium, for the README.

python scripts/screenshot.py RUN_DIR [docs/report.png]
"""

from __future__ import annotations

import argparse
import base64
import contextlib
import io
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

MAX_BYTES = 300_000
_PATIENCE_S = 120
_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--hide-scrollbars"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--remote-debugging-pipe",
)


def find_chromium() -> str | None:
    names = (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    return next((path for name in names if name and (path := shutil.which(name))), None)


class Tab:
    """A page in Chromium, driven by the DevTools protocol over a pipe, which needs no driver or port."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._requests, self._replies = process.stdin, process.stdout.fileno()
        self._unread, self._count = b"", 0
        self._session: dict[str, str] = {}
        self.events: list[dict[str, Any]] = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method: str, **params: object) -> Any:
        self._count += 1
        request = {"id": self._count, "method": method, "params": params, **self._session}
        self._requests.write(json.dumps(request).encode() + b"\0")
        self._requests.flush()
        while (reply := self._read()).get("id") != self._count:
            pass
        if "error" in reply:
            raise RuntimeError(f"{method}: {reply['error']}")
        return reply["result"]

    def _read(self) -> dict[str, Any]:
        while b"\0" not in self._unread:
            ready = select.select([self._replies], [], [], _PATIENCE_S)[0]
            if not (chunk := os.read(self._replies, 1 << 20) if ready else b""):
                raise RuntimeError("Chromium stopped answering")
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        message: dict[str, Any] = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def open(self, page: Path, width: int = 1280, height: int = 900) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.events.clear()
        self.call("Page.navigate", url=page.resolve().as_uri())
        while not any(event["method"] == "Page.loadEventFired" for event in self.events):
            self._read()

    def evaluate(self, script: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        if "exceptionDetails" in answer:
            raise RuntimeError(answer["result"].get("description", answer["exceptionDetails"]))
        return answer["result"].get("value")

    def photograph(self) -> Image.Image:
        """The whole page, however tall."""
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        shot = self.call("Page.captureScreenshot", clip=size | {"scale": 1}, captureBeyondViewport=True)
        return Image.open(io.BytesIO(base64.b64decode(shot["data"]))).convert("RGB")


@contextlib.contextmanager
def chromium(program: str) -> Iterator[Tab]:
    # Chromium refuses to start as root with its sandbox on.
    flags = (*_FLAGS, "--no-sandbox") if os.geteuid() == 0 else _FLAGS
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # It reads requests from descriptor 3 and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
        pipe = subprocess.PIPE
        with subprocess.Popen([*command, f"--user-data-dir={profile}"], stdin=pipe, stdout=pipe) as process:
            try:
                yield Tab(process)
            finally:
                process.terminate()


def _fitted(picture: Image.Image) -> bytes:
    for colours in (None, 256, 64):
        file = io.BytesIO()
        version = picture.quantize(colours, dither=Image.Dither.NONE) if colours else picture
        version.save(file, "PNG", optimize=True)
        if file.tell() < MAX_BYTES:
            return file.getvalue()
    raise RuntimeError(f"the picture doesn't fit in {MAX_BYTES:,} bytes")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="a folder that holds report.html")
    parser.add_argument("out", type=Path, nargs="?", default=Path("docs/report.png"))
    parser.add_argument("--width", type=int, default=1280)
    parser.add_argument(
        "--full", action="store_true", help="the whole page, with no limit on the file's size"
    )
    args = parser.parse_args(argv)
    page, program = args.folder / "report.html", find_chromium()
    if not page.is_file():
        parser.error(f"there is no {page}")
    if not program:
        parser.error("Chromium isn't on PATH; install it, or name it in CHROMIUM")
    with chromium(program) as tab:
        tab.open(page, args.width)
        if not args.full:
            unwanted = "section:not(#leaderboard, #curves), section > :nth-child(n + 3)"
            tab.evaluate(f"document.querySelectorAll({unwanted!r}).forEach((part) => part.remove())")
        picture = tab.photograph()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    if args.full:
        picture.save(args.out)
    else:
        args.out.write_bytes(_fitted(picture))
    print(f"{args.out}: {picture.width} by {picture.height}, {args.out.stat().st_size:,} bytes")
    return 0


if __name__ == "__main__":
    sys.exit(main())
