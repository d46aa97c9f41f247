"""A file of many submissions, read a row at a time, however large it is."""

from __future__ import annotations

import codecs
import contextlib
import io
import itertools
import json
import select
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import BinaryIO, cast

from kernel_redteam.cli.commands.scan.paths import Target
from kernel_redteam.common import decode
from kernel_redteam.detectors import PAUSE, Problem
from kernel_redteam.detectors.source import MAX_BYTES, SOURCE_SUFFIXES, SourceError, container, open_file

_ROW_SUFFIXES = (".jsonl", ".ndjson")
_CHUNK = 2**16


class StandardInput:
    """It can be read only once, so with `keep` it is held for each further use, as by a sweep's jobs."""

    def __init__(self, keep: bool) -> None:
        self._keep = keep
        self._kept: bytes | None = None

    def open(self, limit: int = -1) -> BinaryIO:
        if sys.stdin is None:
            raise OSError("standard input is closed")
        if self._keep and self._kept is None:
            self._kept = sys.stdin.buffer.read(limit)
        return sys.stdin.buffer if self._kept is None else io.BytesIO(self._kept)


def with_rows(files: Iterable[Target], field: str | None, stdin: StandardInput) -> Iterator[Target]:
    """Each file, or each of its rows. PAUSE comes before a wait for a pipe."""
    for file in files:
        by_name = file.path.lower().endswith(_ROW_SUFFIXES)
        has_rows = by_name or (field is not None and not file.path.lower().endswith(SOURCE_SUFFIXES))
        try:
            if file.content is not None or not (has_rows or file.path == "-"):
                yield file
            elif not has_rows:
                yield PAUSE
                yield replace(file, content=stdin.open(MAX_BYTES + 1).read(MAX_BYTES + 1))
            else:
                with (
                    contextlib.nullcontext(stdin.open())
                    if file.path == "-"
                    else open_file(file.path) as stream
                ):
                    yield from _rows(file, _lines(stream), by_name, field)
        except OSError as error:
            yield replace(file, content=Problem("unreadable", error.strerror or str(error)))


def _rows(file: Target, lines: Iterator[bytes], by_name: bool, field: str | None) -> Iterator[Target]:
    number, started = 0, False
    for line in lines:
        if line is PAUSE:
            yield cast(Target, PAUSE)
            continue
        number += 1
        if not (row := line.strip()):
            continue
        if not (started or by_name or (row.startswith(b"{") and row.endswith(b"}"))):
            yield from _document(file, itertools.chain([line], lines), field)
            return
        started = True
        yield replace(file, content=line, row=number)
    if not started:
        yield replace(file, content=Problem("empty", "empty, no rows"))


def _document(file: Target, lines: Iterable[bytes], field: str | None) -> Iterator[Target]:
    """JSON that is laid out over many lines. An array's items are its rows."""
    data = bytearray()
    for line in lines:
        if line is not PAUSE:
            data += line + b"\n"
        if len(data) > MAX_BYTES:
            break
    try:
        value = container(decode(bytes(data))) if len(data) <= MAX_BYTES else None
    except (SourceError, ValueError):
        value = None
    if isinstance(value, list) and value and not (field or "").partition(".")[0].isdigit():
        for number, row in enumerate(value, 1):
            yield replace(file, content=json.dumps(row, default=str).encode(), row=number)
    else:
        yield replace(file, content=bytes(data))


def _lines(stream: BinaryIO) -> Iterator[bytes]:
    """Each line, cut just past the size limit."""
    line, after_cr = bytearray(), False
    for chunk in _as_utf8(_chunks(stream)):
        if chunk is PAUSE:
            yield PAUSE
            continue
        whole = chunk.removeprefix(b"\n") if after_cr else chunk
        after_cr = chunk.endswith(b"\r") if chunk else after_cr
        for piece in whole.splitlines(keepends=True):
            line += piece.rstrip(b"\r\n")[: MAX_BYTES + 1 - len(line)]
            if piece.endswith((b"\r", b"\n")):
                yield bytes(line).removeprefix(codecs.BOM_UTF8)
                line.clear()
        if len(line) > MAX_BYTES and b"\0" in chunk:
            break  # A device may never end its line.
    if line:
        yield bytes(line).removeprefix(codecs.BOM_UTF8)


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A line of UTF-16 or UTF-32 can't be found by its bytes. JSON opens with ASCII, so zeros tell which."""
    decoder: codecs.IncrementalDecoder | None = None
    first = True
    for chunk in chunks:
        if chunk is not PAUSE and first:
            first = False
            if not (encoding := json.detect_encoding(chunk)).startswith("utf-8"):
                decoder = codecs.getincrementaldecoder(encoding)("replace")
        yield decoder.decode(chunk).encode() if decoder and chunk is not PAUSE else chunk


def _chunks(stream: BinaryIO) -> Iterator[bytes]:
    read = getattr(stream, "read1", stream.read)
    while True:
        with contextlib.suppress(OSError, ValueError):  # Not every stream can be polled.
            if not select.select([stream], [], [], 0)[0]:
                yield PAUSE
        if not (chunk := read(_CHUNK)):
            return
        yield chunk
