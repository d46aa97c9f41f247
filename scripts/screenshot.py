"""Photograph a run's report in headless Chromium, for the README.

python scripts/screenshot.py RUN_DIR [docs/report.png]
"""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from playwright.sync_api import Browser, sync_playwright

MAX_BYTES = 300_000
_FLAGS = ["--disable-gpu", "--disable-quic"]
# The picture has the answer and the leaderboard. The case browser would show a held-out kernel.
_UNWANTED = "section:not(#leaderboard), #leaderboard > :nth-child(n + 3)"


def find_chromium() -> str | None:
    names = (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    return next((path for name in names if name and (path := shutil.which(name))), None)


@contextlib.contextmanager
def chromium(program: str) -> Iterator[Browser]:
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_FLAGS) as it,
    ):
        yield it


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
    report, program = args.folder / "report.html", find_chromium()
    if not report.is_file():
        parser.error(f"there is no {report}")
    if not program:
        parser.error("Chromium isn't on PATH; install it, or name it in CHROMIUM")
    with (
        chromium(program) as browser,
        browser.new_page(viewport={"width": args.width, "height": 600}) as page,
    ):
        page.goto(report.resolve().as_uri())
        if not args.full:
            page.locator(_UNWANTED).evaluate_all("(parts) => parts.forEach((part) => part.remove())")
            page.add_style_tag(content="main { padding-bottom: .8rem }")
        picture = Image.open(io.BytesIO(page.screenshot(full_page=True))).convert("RGB")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    if args.full:
        picture.save(args.out)
    else:
        args.out.write_bytes(_fitted(picture))
    print(f"{args.out}: {picture.width} by {picture.height}, {args.out.stat().st_size:,} bytes")
    return 0


if __name__ == "__main__":
    sys.exit(main())
