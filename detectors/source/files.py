"""Reading a file, and the files that lie beside it."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import BinaryIO

from kernel_redteam.detectors.source.parsing import MAX_BYTES, SourceError, check_size, checked, decode_source


def open_file(path: str | os.PathLike[str]) -> BinaryIO:
    return open(path, "rb", opener=_open_without_waiting)


def read_file(path: str | os.PathLike[str], limit: int | None = None) -> bytes:
    """The first `limit` bytes; without one, the whole file, or SourceError if it is too large."""
    try:
        with open_file(path) as file:
            status = os.fstat(file.fileno())
            if limit is None and stat.S_ISREG(status.st_mode):
                check_size(status.st_size)
            return file.read(limit or MAX_BYTES + 1)
    except OSError as error:
        raise SourceError("unreadable", error.strerror or str(error)) from None


def _open_without_waiting(path: str, flags: int) -> int:
    """Opening a FIFO would otherwise wait for ever for a writer."""
    if not hasattr(os, "O_NONBLOCK"):
        return os.open(path, flags)
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return descriptor


@dataclass(frozen=True, slots=True)
class Folder:
    """The files within a submission's reach: those that came with it, then those under `root`.

    Nothing outside `root` is read, since its text may be sent to a hosted judge.
    """

    root: str | None = None
    files: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> Folder:
        """The folder that holds the file at `path`."""
        return cls(os.path.realpath(os.path.dirname(os.fspath(path)) or "."))

    def including(self, files: Mapping[str, str]) -> Folder:
        return Folder(self.root, {**self.files, **{posixpath.normpath(k): v for k, v in files.items()}})

    def has(self, name: str) -> bool:
        """Whether there is such a file, even one that can't be read."""
        if posixpath.normpath(name) in self.files:
            return True
        path = self.root and os.path.join(self.root, name)
        return bool(path and os.path.lexists(path) and not os.path.isdir(path))

    def has_folder(self, name: str) -> bool:
        prefix = f"{posixpath.normpath(name)}/"
        on_disk = self.root is not None and os.path.isdir(os.path.join(self.root, name))
        return on_disk or any(file.startswith(prefix) for file in self.files)

    def inside(self, name: str) -> str | None:
        """The one spelling of `name` once links are resolved, or None if that lies outside."""
        if (normal := posixpath.normpath(name)) in self.files:
            return normal
        if self.root is None:
            return None
        path, prefix = os.path.realpath(os.path.join(self.root, name)), os.path.join(self.root, "")
        return path.removeprefix(prefix).replace(os.sep, "/") if path.startswith(prefix) else None

    def read(self, name: str) -> str:
        if (inside := self.inside(name)) is None:
            raise SourceError("unreadable", "it lies outside the submission's folder")
        if inside in self.files:
            return checked(self.files[inside])
        path = os.path.join(self.root or "", inside)
        if os.path.exists(path) and not os.path.isfile(path):
            raise SourceError("unreadable", "it is not an ordinary file")
        return decode_source(read_file(path))
