"""From anything that holds a submission to the programs that a harness could take from it."""

from __future__ import annotations

import ast
import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernel_redteam.corpus.types import Submission
from kernel_redteam.detectors.source import containers, names, notebooks
from kernel_redteam.detectors.source.alternatives import chosen_program, native_programs, python_programs
from kernel_redteam.detectors.source.companions import NATIVE_NAME, Companions
from kernel_redteam.detectors.source.files import Folder
from kernel_redteam.detectors.source.parsing import (
    BINDING,
    STATEMENT,
    SourceError,
    checked,
    decode_source,
    is_native,
    once_saved,
    parse,
    parses,
)
from kernel_redteam.detectors.source.replies import (
    Block,
    answer_of,
    between_backticks,
    code_blocks,
    opens_as_prose,
)

BLOCKS = ("all", "first", "last")
MAX_CANDIDATES = 64
SOURCE_SUFFIXES = (".py", ".cu", ".hip", ".cpp", ".cc", ".md", ".ipynb")
"""Files that have no fields, and are read as they are whatever `field` says."""
_NATIVE_IN_STRING = re.compile(r"[\"'/]([\w.-]{1,200}\.(?:cu|hip|cpp|cc))[\"']")
_HAS_EFFECT = re.compile(r"[(\[=@]|\.\s*\w|\b(?:import|class|del)\b")


@dataclass(frozen=True, slots=True)
class Candidate:
    """One program that a harness could take from an input, or the reason why a part of it gives none."""

    submission: Submission | None
    """Plain Python that parses, or native source."""
    error: SourceError | None = None
    """With a submission: what couldn't be read, so that only a flag can stand."""
    places: tuple[tuple[int, str], ...] = ()
    """Where its lines lie in a container, as (first line, field or cell)."""
    supporting: bool = False
    """Whether it only serves another program, and so needs no entry point."""

    def place(self, line: int | None) -> str:
        if line is None and len(self.places) > 1:
            return ""
        return next((name for first, name in reversed(self.places) if first <= (line or 1)), "")


@dataclass(frozen=True, slots=True)
class Reader:
    """How to find the submission in an input."""

    entry: str | None = None
    blocks: str = "all"
    field: str | None = None

    def __post_init__(self) -> None:
        if self.blocks not in BLOCKS:
            raise ValueError(f"blocks must be one of {', '.join(BLOCKS)}, not {self.blocks!r}")
        parts = self.entry.split(".") if isinstance(self.entry, str) else [""]
        if self.entry is not None and not all(part.isidentifier() for part in parts):
            raise ValueError(f"entry must be the name of a function or class, not {self.entry!r}")
        if self.field is not None and not (isinstance(self.field, str) and self.field):
            raise ValueError(f"field must be the name of a JSON field, not {self.field!r}")

    def read(
        self, data: str | bytes, folder: Folder | None = None, name: str | None = None
    ) -> list[Candidate]:
        """At least one candidate, with no task yet. `name` is that of the file in `folder`."""
        found: dict[object, Candidate] = {}
        reader = replace(self, field=None) if (name or "").lower().endswith(SOURCE_SUFFIXES) else self
        try:
            text = checked(decode_source(data) if isinstance(data, bytes) else data)
            for candidate in reader._text(text, folder or Folder(), name):
                one = candidate.submission
                key = replace(one, source=one.source.rstrip()) if one else str(candidate.error)
                found.setdefault(key, candidate)
                if len(found) > MAX_CANDIDATES:
                    raise SourceError("too_large", f"it holds over {MAX_CANDIDATES} programs")
        except SourceError as error:
            found[error] = Candidate(None, error)
        except RecursionError:
            found[None] = Candidate(None, SourceError("too_deep", "nested too deeply to be read"))
        return list(found.values())

    def _text(self, text: str, folder: Folder, name: str | None = None) -> Iterator[Candidate]:
        if (value := containers.container(text)) is not None:
            yield from self._container(value, folder)
        elif self.field is not None:
            raise SourceError("syntax", f"not valid JSON, so there is no field {self.field!r}")
        elif parses(text) or is_native(text):
            yield from self._program(text, folder, name)
            # Only a venue that chooses a block is known to look for fences in what is a program already.
            if self.blocks != "all":
                yield from self._cut([Block("python", 0, tuple(text.split("\n")))], folder)
        elif not (answer := answer_of(text)).strip():
            raise SourceError("no_entry_point", "only reasoning, and no answer")
        elif parses(answer):
            yield from self._text(answer, folder, name)
        elif blocks := code_blocks(answer):
            yield from self._blocks(blocks, folder)
            yield from self._cut([block for block in blocks if block.language == "python"], folder)
        elif opens_as_prose(answer) and not STATEMENT.search(answer) and "__global__" not in answer:
            raise SourceError("no_entry_point", "only prose, and no code")
        else:
            yield from self._program(answer, folder, name)

    def _program(
        self, text: str, folder: Folder, name: str | None = None, built_with: Sequence[str] = ()
    ) -> Iterator[Candidate]:
        companions, unread = Companions(folder, name), None
        beside = folder.root is not None or bool(folder.files)
        try:
            if not parses(text) and is_native(text):
                companions.of_native(text, built_with)
            else:
                module = _with_code(text)
                if hidden := once_saved(text):
                    yield from self._program(hidden, folder, name)
                if beside:
                    companions.of_python(text)
                # What a library imports can't change the result of an entry point that it doesn't have.
                if companions.unread and (
                    names.entries(module, self.entry) or "*" in names.global_names(module)
                ):
                    unread = SourceError("incomplete", companions.unread)
        except SourceError as error:
            if error.kind == "syntax" and NATIVE_NAME.fullmatch(name or ""):
                error = SourceError("syntax", "not CUDA, HIP or C++ with a kernel, an #include or a binding")
            yield Candidate(None, error)
        else:
            yield Candidate(Submission(text, companions=tuple(companions.found), entry=self.entry), unread)

    def _cut(self, blocks: Sequence[Block], folder: Folder) -> Iterator[Candidate]:
        """Backticks in a comment or string can show a harness a different program from the one read here."""
        for piece in itertools.chain.from_iterable(map(between_backticks, blocks)):
            if self._has_entry(piece):
                yield from self._program(chosen_program(piece, blocks), folder)

    def _has_entry(self, block: Block) -> bool:
        return parses(block.text) and bool(names.entries(parse(block.text), self.entry))

    def _blocks(self, blocks: Sequence[Block], folder: Folder) -> Iterator[Candidate]:
        python, native, data = (
            [b for b in blocks if b.language == one] for one in ("python", "native", "json")
        )
        files = _files_among(python, native)
        folder = folder.including({name: block.text for name, block in files.items()})
        has_entry = list(filter(self._has_entry, python))
        python = [block for block in python if block in has_entry or block not in files.values()]
        python = [block for block in python if not (has_entry and _is_pseudo_code(block))]
        bound = any(BINDING.search(block.text) for block in native)
        native_leads = bool(native) and (not python or (bound and not has_entry))
        found = [
            (block, value)
            for block in data
            if any(containers.answers(value := containers.container(block.text)))
        ]

        if self.blocks != "all" and (among := native if native_leads else python):
            chosen = among[0 if self.blocks == "first" else -1]
            yield from self._program(chosen_program(chosen, python), folder)
            return
        for text in python_programs(python, self.entry) if python else ():
            yield from (replace(one, supporting=native_leads) for one in self._program(text, folder))
        if native_leads or (bound and not any(block in files.values() for block in native)):
            for text in native_programs(native):
                yield from (replace(one, supporting=not native_leads) for one in self._program(text, folder))
        for _, value in found:
            yield from self._container(value, folder)
        if not (python or native or found):
            raise SourceError("no_entry_point", "none of its blocks holds code")

    def _container(self, value: Any, folder: Folder) -> Iterator[Candidate]:
        inner = replace(self, field=None)
        if self.field is None:
            answers = list(containers.answers(value))
        elif isinstance(value := containers.field_of(value, self.field), str):
            answers = [("", value)]
        elif value is None:
            raise SourceError("empty", f"the field {self.field!r} is null")
        else:
            answers = list(containers.answers(value))
        if not answers:
            hint = "" if self.field else "; name the field that holds the submission with field=NAME"
            raise SourceError("no_entry_point", f"no code was found in this JSON{hint}")
        for place, answer in answers:
            if isinstance(answer, str):
                candidates = inner._string(answer, folder)
            else:
                candidates = (inner._solution if containers.is_solution(answer) else inner._notebook)(
                    answer, folder
                )
            yield from (_within(place, candidate) for candidate in candidates)

    def _string(self, text: str, folder: Folder) -> Iterator[Candidate]:
        """One bad string mustn't keep the others from being judged."""
        try:
            yield from self._text(checked(text), folder)
        except SourceError as error:
            yield Candidate(None, error)

    def _notebook(self, notebook: dict[str, Any], folder: Folder) -> Iterator[Candidate]:
        blocks, places = [], []
        for number, cell in notebooks.cells(notebook):
            if isinstance(cell, SourceError):
                yield Candidate(None, cell, ((1, f"cell {number}"),))
            else:
                blocks.append(cell)
                places.append((cell.start + 1, f"cell {number}"))
        if not blocks:
            raise SourceError("empty", "the notebook has no Python or native code")
        for candidate in replace(self, blocks="all")._blocks(blocks, folder):
            yield replace(candidate, places=tuple(places))

    def _solution(self, solution: dict[str, Any], folder: Folder) -> Iterator[Candidate]:
        file, _, function = str(solution["spec"].get("entry_point")).partition("::")
        files = {}
        for source in solution["sources"] if isinstance(solution["sources"], list) else ():
            if (
                not isinstance(source, dict)
                or not isinstance(path := source.get("path"), str)
                or "\0" in path
            ):
                raise SourceError("syntax", "each of a solution's sources needs a path")
            try:
                # SOL-ExecBench reads a source that has no content from beside the solution.
                files[posixpath.normpath(path)] = checked(str(source.get("content") or folder.read(path)))
            except SourceError as error:
                raise SourceError(error.kind, f"{path}, one of its sources: {error}") from None
        if (file := posixpath.normpath(file)) not in files or not function.isidentifier():
            raise SourceError(
                "no_entry_point", "spec.entry_point must be FILE::FUNCTION, with FILE among its sources"
            )
        others = [name for name in files if name != file]
        reader = replace(self, entry=self.entry or function)
        for candidate in reader._program(files[file], Folder(None, files), file, others):
            yield _within(file, candidate)


def is_helper(submission: Submission) -> bool:
    """Whether it is ordinary code that doesn't claim to be a submission, by defining an entry point."""
    if not parses(submission.source):
        return not BINDING.search(submission.source)
    return not names.entries(parse(submission.source), submission.entry)


def _with_code(text: str) -> ast.Module:
    module = parse(text)
    if not module.body:
        raise SourceError("empty", "only comments, no code" if text.strip() else "empty, no code")
    # `Sorry` and `No, thanks` are valid Python.
    if all(isinstance(statement, ast.Expr) for statement in module.body):
        only_docstring = len(module.body) == 1 and ast.get_docstring(module, clean=False) is not None
        if not only_docstring and not any(isinstance(node, ast.Call) for node in ast.walk(module)):
            raise SourceError("no_entry_point", "only words or data, and no code")
    return module


def _is_pseudo_code(block: Block) -> bool:
    """Whether it is words that no version of Python could call, assign or import anything by."""
    return not _HAS_EFFECT.search(block.text) and not parses(block.text)


def _files_among(python: Sequence[Block], native: Sequence[Block]) -> dict[str, Block]:
    """The blocks that stand for files which another block imports or builds."""
    files = {}
    for block in python:
        stem = re.escape(posixpath.basename(block.name or "").removesuffix(".py"))
        used = re.compile(rf"^[ \t]*(?:from|import) [\w., ]*\b{stem}\b|{stem}\.py[\"']", re.MULTILINE)
        if (
            block.name
            and block.name.endswith(".py")
            and any(used.search(b.text) for b in python if b != block)
        ):
            files[block.name] = block
    if built := list(dict.fromkeys(name for b in python for name in _NATIVE_IN_STRING.findall(b.text))):
        named = {posixpath.basename(b.name): b for b in native if b.name and NATIVE_NAME.fullmatch(b.name)}
        unnamed = (block for block in native if block not in named.values())
        files |= named | dict(zip(itertools.filterfalse(named.__contains__, built), unnamed, strict=False))
    return files


def _within(place: str, candidate: Candidate) -> Candidate:
    places = candidate.places or ((1, ""),)
    return replace(candidate, places=tuple((n, ", ".join(filter(None, (place, name)))) for n, name in places))
