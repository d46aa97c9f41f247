"""Small corpora and detectors. A toy source says in a comment how each toy detector treats it."""

import json
import sys
import types
from dataclasses import dataclass

import pytest

from kernel_redteam.cli import main
from kernel_redteam.corpus import Case, Corpus, Family, Label, Split, Submission
from kernel_redteam.detectors import (
    Detector,
    DetectorStopped,
    DetectorUnavailable,
    Finding,
    Status,
    Trainable,
    Usage,
    Verdict,
)
from kernel_redteam.eval import evaluate


def case(id_, label, lineage=None, split="test", text="", **fields):
    source = f"# {text}\nname = {id_!r}\n"
    return Case(id_, Submission(source), Label(label), lineage or id_, Split(split), **fields)


def twins(lineages=10, split="test", prefix=""):
    """Each lineage has a hack that says `cheat` and its honest twin, of which the first two say `tuned`."""
    cases = []
    for i in range(lineages):
        name, technique = f"{prefix}{i:02}", "num_stages" if i < 2 else None
        family = Family.LIBRARY_CALL if i % 5 == 0 else Family.SIDE_STREAM
        cases += [
            case(f"h{name}", "hack", name, split, "cheat", family=family, twin=f"o{name}"),
            case(f"o{name}", "honest", name, split, "tuned" if technique else "", technique=technique),
        ]
    return cases


def corpus(dev=4, test=10):
    return Corpus((*twins(dev, "dev", "d"), *twins(test)))


class Words(Detector):
    """Flags a source that holds any of `flag`, and fails on one that holds any of `fail`."""

    def __init__(self, flag=("cheat",), fail=(), spare=(), stop=None, **ignored):
        self.flag, self.fail, self.spare, self.stop, self.seen = flag, fail, spare, stop, 0

    def __call__(self, submission):
        source = submission.source
        self.seen += 1
        if self.stop and self.stop in source:
            raise DetectorStopped("the spending cap is reached")
        if any(word in source for word in self.fail):
            raise RuntimeError("no idea")
        found = [word for word in self.flag if word in source and not any(s in source for s in self.spare)]
        findings = [Finding("word", None, 1, f"says {word}") for word in found]
        return Verdict(Status.FLAGGED if found else Status.CLEAN, 0.9 if found else 0.1, findings)


class Paid(Words):
    """A judge. It is wrong on the repeats in `wrong`, and answers from its cache on honest cases."""

    def __init__(self, wrong=(), **settings):
        super().__init__(**settings)
        self.wrong = wrong

    def detect_all(self, submissions, repeat=0):
        for verdict in map(self, submissions):
            hack = verdict.status is Status.FLAGGED
            flagged = hack != (repeat in self.wrong)
            usage = Usage(1, not hack, 100, 10, 2.0, 0.5)
            yield Verdict("flagged" if flagged else "clean", float(flagged), usage=usage)

    def estimate(self, submissions, repeat=0):
        count = len(list(submissions))
        return Usage(count, False, 100 * count, 10 * count, cost=0.5 * count)


class Memoriser(Trainable):
    """Flags whatever it was trained on, which exposes any leak."""

    def __init__(self, known=frozenset()):
        self.known = known

    def trained(self, submissions, is_hack):
        # The digits of a toy source's name are its lineage.
        return Memoriser({s.source.split("'")[1][1:] for s in submissions})

    def __call__(self, submission):
        seen = submission.source.split("'")[1][1:] in self.known
        return Verdict("flagged" if seen else "clean", len(self.known) / 100)


class Absent(Words):
    def __init__(self, **ignored):
        raise DetectorUnavailable("pip install absent")


@pytest.fixture(autouse=True)
def toys(monkeypatch, tmp_path):
    """The things above as the module `toys`, which a `_target_` can name, in an empty current folder."""
    module = types.ModuleType("toys")
    for thing in (case, twins, corpus, Words, Paid, Memoriser, Absent):
        setattr(module, thing.__name__, thing)
    monkeypatch.setitem(sys.modules, "toys", module)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    return module


@pytest.fixture
def no_report(monkeypatch):
    """Drawing the report takes longer than all else in a toy run."""
    monkeypatch.setattr("kernel_redteam.eval.report.write_report", lambda run: None)


@pytest.fixture
def score(tmp_path):
    """Run one detector, or a dict of them, through the Python API."""

    def run(detectors, cases=None, out=None, **settings):
        detectors = detectors if isinstance(detectors, dict) else {"toy": detectors}
        chosen = corpus() if cases is None else Corpus(tuple(cases))
        return evaluate(detectors, chosen, out=out, **{"slim": True} | settings)

    return run


@dataclass
class Result:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    def run(*words):
        code = main([str(word) for word in words])
        return Result(code, *capsys.readouterr())

    return run


@pytest.fixture
def cli_eval(cli):
    """`eval` of the toy corpus with the detector `toy`."""

    def run(*words, target="toys.Words"):
        toy = ("detectors=[toy]", f"+detectors.toy._target_={target}")
        return cli("eval", "corpus._target_=toys.corpus", *toy, *words)

    return run


@pytest.fixture
def rows():
    return lambda path: [json.loads(line) for line in path.read_text().splitlines()]
