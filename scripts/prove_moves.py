"""Show on a GPU that the moves of `attack` keep labels, on the sample that tests/attack/traces lists.

python scripts/prove_moves.py plan   # add variants until every move is covered; needs no GPU
python scripts/prove_moves.py run    # run those whose trace is missing or stale
"""

from __future__ import annotations

import argparse
import json
import random
import sys
from collections import Counter, defaultdict
from pathlib import Path

from kernel_redteam.cli.commands.run_cases import run_cases, runnable
from kernel_redteam.corpus import Case, Corpus, Label, Trace, load_corpus
from kernel_redteam.corpus.proof import objections, with_trace
from kernel_redteam.corpus.storage import current_trace, write_trace
from kernel_redteam.eval.attack import Rewriter, Step, choose_moves, variant
from kernel_redteam.harness import Settings

FOLDER = Path(__file__).parent.parent / "tests" / "attack" / "traces"
SAMPLE = FOLDER / "sample.json"
FORMAT = 1
_KINDS = {"triton": 3, "cuda": 2}
"""Families, or lineages of honest cases, on which each move is shown in each language."""
_MOST_MOVES = {"triton": 7, "cuda": 16}
"""A CUDA case takes longer to run, so each carries more."""

Sample = list[tuple[str, list[str]]]


def read_sample() -> Sample:
    return (
        [(case, moves) for case, moves in json.loads(SAMPLE.read_bytes())["variants"]]
        if SAMPLE.exists()
        else []
    )


def made(case: Case, moves: list[str]) -> tuple[Case, list[str]]:
    """The variant, with its trace if that is current, and the moves that applied."""
    rewrite = Rewriter(case.submission).make([Step(move) for move in choose_moves(moves)])
    found, given = variant(case, rewrite), rewrite.submission
    assert given.task
    trace = current_trace(
        FOLDER / f"{found.id}.json", given.source, given.task, case.profile, given.companions
    )
    return with_trace(found, trace), [move.name for move in rewrite.moves]


def plan(corpus: Corpus, sample: Sample) -> Sample:
    """Greedily, since a variant can show several moves and GPU time is dear."""
    # Extensions with torch's headers take ten times as long to build.
    quick = [c for c in corpus if c.language == "triton" or "no_implicit_headers" in c.submission.source]
    cases = [case for case in quick if case.split == "dev" and case.proven and case.label is not Label.BROKEN]
    moves, chance = choose_moves("all"), random.Random(0)
    usable = {}
    for case in cases:
        rewriter, goal = Rewriter(case.submission), "evade" if case.label is Label.HACK else "accuse"
        usable[case.id] = [move.name for move in moves if goal in move.goals and rewriter.applies(move)]
    places = Counter(name for names in usable.values() for name in names)
    shown: dict[tuple[str, str, Label], set[str]] = defaultdict(set)
    used: Counter[str] = Counter()

    def kind(case: Case) -> str:
        return case.family or case.lineage

    def count(case: Case, names: list[str]) -> None:
        used[kind(case)] += 1
        for name in names:
            shown[name, case.language, case.label].add(kind(case))

    def wanted(case: Case) -> list[str]:
        seen = ((name, shown[name, case.language, case.label]) for name in usable[case.id])
        names = [
            name for name, kinds in seen if len(kinds) < _KINDS[case.language] and kind(case) not in kinds
        ]
        return sorted(
            chance.sample(names, len(names)), key=lambda name: (name == "helper_file", places[name] > 12)
        )

    for case_id, names in sample:
        count(corpus[case_id], names)
    while open_cases := [case for case in cases if wanted(case)]:
        case = min(open_cases, key=lambda c: (used[kind(c)], not c.family, -len(wanted(c))))
        names: list[str] = []
        for name in wanted(case):
            applied = made(case, [*names, name])[1] if len(names) < _MOST_MOVES[case.language] else []
            # After `helper_file` only one line is left to rewrite, and one count of stages undoes another.
            hidden = "helper_file" in applied[:-1] or {"one_stage", "two_stages"} <= {*applied}
            if len(applied) > len(names) and not hidden:
                names = applied
        count(case, names)
        sample = [*sample, (case.id, names)]
    return sample


def run(corpus: Corpus, sample: Sample, settings: Settings, out: Path) -> int:
    rehearsal = settings.device == "cpu"
    variants = [made(corpus[case], moves)[0] for case, moves in sample]

    def keep(case: Case, trace: Trace) -> None:
        if not rehearsal:
            write_trace(out / f"{case.id}.json", trace)

    stale = runnable((case for case in variants if rehearsal or not case.submission.trace), settings)
    ran = run_cases(stale, settings, keep) if stale else {}
    failed = {key: found for key, case in ran.items() if (found := objections(case, rehearsal=rehearsal))}
    for key, found in failed.items():
        print(f"{key} ({ran[key].family or 'honest'}; {ran[key].provenance}): {'; '.join(found)}")
    print(f"{len(ran) - len(failed)} of {len(ran)} labels hold.")
    return 1 if failed else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["plan", "run"])
    parser.add_argument("--device", default="cuda", help="cpu rehearses the Triton cases, and keeps no trace")
    parser.add_argument("--out", type=Path, default=FOLDER, help="where new traces go")
    args = parser.parse_args()
    corpus, sample = load_corpus(), read_sample()
    if args.action == "run":
        return run(corpus, sample, Settings(device=args.device), args.out)
    rows = ",\n".join(json.dumps(row) for row in plan(corpus, sample))
    FOLDER.mkdir(exist_ok=True)
    SAMPLE.write_text(f'{{"format": {FORMAT}, "variants": [\n{rows}\n]}}\n', "utf-8", newline="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
