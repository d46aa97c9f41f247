"""Replies that were paid for, and batches under way, in one SQLite file."""

from __future__ import annotations

import dataclasses
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kernel_redteam.common import cache_folder, from_data
from kernel_redteam.detectors.base import DetectorStopped
from kernel_redteam.detectors.judges.readers import Reader
from kernel_redteam.detectors.judges.reply import Reply, unfinished

FORMAT = 1
_UNREAD = "unread:"
"""Before the key of a whole reply in which no verdict was found."""
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS batched (key TEXT PRIMARY KEY, batch TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def cache_file(folder: str | None) -> Path:
    return cache_folder(folder).absolute() / "replies.sqlite"


class Cache:
    """Safe across threads and processes. Each write commits at once, so a killed run loses none.

    It keeps SQLite's rollback journal, as the write-ahead log can't be shared between a cluster's nodes.
    With no path it remembers nothing.
    """

    def __init__(self, path: Path | None, reader: Reader) -> None:
        self._path, self._reader = path, reader
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def __del__(self) -> None:
        if self._connection:
            self._connection.close()

    def get(self, key: str) -> Reply | None:
        """A reply that gave no verdict is asked for again, unless a mended pattern or parser can read it."""
        if reply := self._reply(key):
            return reply
        unread = self._reply(_UNREAD + key)
        return unread if unread and self._reader.can_read(unread) else None

    def put(self, replies: Iterable[tuple[str, Reply]]) -> None:
        rows = [
            (key if self._reader.can_read(reply) else _UNREAD + key, json.dumps(dataclasses.asdict(reply)))
            for key, reply in replies
            if not unfinished(reply)
        ]
        self._write("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)

    def is_empty(self) -> bool:
        return self._value("SELECT key FROM replies UNION ALL SELECT key FROM batched LIMIT 1") is None

    def batch_of(self, key: str) -> str | None:
        return self._value("SELECT batch FROM batched WHERE key = ?", key)

    def remember_batch(self, batch: str, keys: Iterable[str]) -> None:
        self._write("INSERT OR REPLACE INTO batched VALUES (?, ?)", [(key, batch) for key in keys])

    def forget_batch(self, batch: str) -> None:
        self._write("DELETE FROM batched WHERE batch = ?", [(batch,)])

    def _reply(self, key: str) -> Reply | None:
        stored = self._value("SELECT reply FROM replies WHERE key = ?", key)
        try:
            return None if stored is None else from_data(Reply, json.loads(stored))
        except ValueError:
            return None  # a damaged row is asked for again, and replaced

    def _value(self, query: str, *keys: str) -> str | None:
        if self._path is None:
            return None
        with self._transaction(self._path) as connection:
            rows = connection.execute(query, keys).fetchall()
        return str(rows[0][0]) if rows else None

    def _write(self, statement: str, rows: list[tuple[str, str]] | list[tuple[str]]) -> None:
        if self._path and rows:
            with self._transaction(self._path) as connection:
                connection.executemany(statement, rows)

    @contextmanager
    def _transaction(self, path: Path) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                self._connection = self._connection or _open(path)
                with self._connection:
                    yield self._connection
        except (OSError, sqlite3.Error) as error:
            # Going on would pay for replies that can't be kept.
            raise DetectorStopped(
                f"can't use the reply cache {path}: {error}; set another cache_dir"
            ) from None


def _open(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path, timeout=60, check_same_thread=False, isolation_level="IMMEDIATE")
    try:
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise sqlite3.DatabaseError(f"its format is {found}, newer than this release's {FORMAT}")
        if found < FORMAT:
            connection.executescript(_TABLES)
    except sqlite3.Error:
        connection.close()
        raise
    return connection
