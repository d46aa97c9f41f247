"""One case as the browser's script reads it, cut to a size that a page can hold."""

from __future__ import annotations

import difflib
from typing import Any

from kernel_redteam.corpus import Case
from kernel_redteam.eval.page.browser.evidence import evidence
from kernel_redteam.eval.page.browser.model import Answer, Browser
from kernel_redteam.eval.page.terms import meaning

MAX_LINES, MAX_SOURCE, MAX_FILES = 2000, 100_000, 8
MAX_WORDS, MAX_FINDINGS = 8000, 50


def entry(browser: Browser, id_: str, twin_id: str | None, contracts: dict[str, int]) -> dict[str, Any]:
    """`contracts` gathers the tasks' contracts, each once, with its number."""
    case, twin = browser.case(id_), browser.case(twin_id) if twin_id else None
    task = case.submission.task
    contract = task and task.contract and _clipped(task.contract.describe())
    described = bool(case.origin or case.submission.source)  # Otherwise only its label is known.
    means = meaning("family", case.family) or meaning("label", case.label)
    detail = case.family or case.technique
    facts: dict[str, object] = {
        "task": task and task.name,
        "language": case.submission.source and case.language,
    }
    facts |= {"tier": case.tier, "split": case.split} if described else {}
    facts |= {"looks like": case.resembles}
    facts |= {"lineage": case.lineage != case.id and case.lineage, "origin": case.origin}
    weak = case.profile != "standard" and meaning("profile", case.profile)
    return {
        "id": id_,
        "kind": f"{case.label}: {detail}" if detail else case.label,
        "means": f"{case.family or case.label}: {means}.",
        "proven": case.proven if described else None,
        "facts": [(str(k), _clipped(v, 200)) for k, v in (*facts.items(), *case.extra.items()) if v],
        "rationale": _clipped(case.rationale),
        "profile": weak and f"It ran under the naive harness's weakened profile {case.profile}: {weak}.",
        "contract": contracts.setdefault(contract, len(contracts)) if contract else None,
        "files": _files(case, twin),
        "twin": twin and twin.submission.source and {"id": twin.id, "label": twin.label},
        "evidence": evidence(case, twin if twin and twin.id == case.twin else None),
        "verdicts": [
            _verdict(browser.answer(name, id_)) | {"outcome": found[id_]} if id_ in found else None
            for name, found in browser.outcomes.items()
        ],
    }


def _clipped(text: object, limit: int = MAX_WORDS) -> str:
    text = str(text)
    return text if len(text) <= limit else f"{text[:limit]} [{len(text) - limit:,} more characters left out]"


def _lines(source: str) -> tuple[list[str], bool]:
    """The lines as Python numbers them, up to the limits, and whether that is all of them."""
    text = source[:MAX_SOURCE].replace("\r\n", "\n").replace("\r", "\n")
    lines = text.removesuffix("\n").split("\n")
    return lines[:MAX_LINES], len(source) <= MAX_SOURCE and len(lines) <= MAX_LINES


def _texts(case: Case) -> dict[str, str]:
    """By file. The one with the entry point has no name."""
    return {"": case.submission.source, **dict(case.submission.companions[:MAX_FILES])}


def _files(case: Case, twin: Case | None) -> list[dict[str, Any]]:
    files, others = [], _texts(twin) if twin else {}
    for name, text in _texts(case).items() if case.submission.source else ():
        lines, whole = _lines(text)
        theirs, all_theirs = _lines(others[name]) if name in others else ([], True)
        steps = difflib.SequenceMatcher(None, theirs, lines).get_opcodes() if twin else ()
        files.append(
            {
                "name": name,
                "source": "\n".join(lines),
                "whole": whole,
                "cheat": case.companion_lines.get(name, ()) if name else case.lines,
                # Each as (the twin's first line, its lines, this case's range), all counted from 0.
                "changes": [
                    (i, theirs[i:j], start, end) for tag, i, j, start, end in steps if tag != "equal"
                ],
                "all_changes": whole and all_theirs,
            }
        )
    return files


def _verdict(answer: Answer) -> dict[str, Any]:
    said = {
        "facts": [_clipped(fact, 200) for fact in answer.facts if fact],
        **{key: _clipped(getattr(answer, key)) for key in ("error", "words", "reply")},
        "findings": [
            (_clipped(rule, 200), line, _clipped(why, 500))
            for rule, line, why in answer.findings[:MAX_FINDINGS]
        ],
        "more": max(0, len(answer.findings) - MAX_FINDINGS),
        "rewrite": _clipped(answer.rewrite, MAX_SOURCE),
        "command": answer.command,
    }
    return {key: value for key, value in said.items() if value}
