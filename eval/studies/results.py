"""A study's results.json and report.html."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from kernel_redteam.common import to_data
from kernel_redteam.corpus import Corpus
from kernel_redteam.eval.page import Cases, Cell, Link, Section, Table, Text, write_page, write_table
from kernel_redteam.eval.runs import plural, write_json
from kernel_redteam.eval.studies.claims import Claim, Outcome
from kernel_redteam.eval.studies.evidence import Evidence
from kernel_redteam.eval.studies.folder import FORMAT, REPORT, RESULTS
from kernel_redteam.eval.studies.study import Findings, Study

REHEARSAL = "This is a rehearsal on Triton's CPU interpreter. It proves nothing and settles no claim."
_ORIGINS = {
    "folder": "from a folder",
    "fresh": "fresh",
    "rehearsal": "a rehearsal",
}
_TONES = {Outcome.HELD: "good", Outcome.NOT_HELD: "bad", Outcome.NOT_TESTABLE: "warn"}
_STYLE = """
#table-claims td:nth-child(4) { color: var(--muted); font-size: .8rem; }
#table-replays td:nth-child(2) { font: .75rem/1.5 var(--mono); }
#table-verdicts :is(td, th):not(.name) { text-align: center; }
@media (min-width: 40.01rem) {
  #table-replays td { white-space: normal; }
  #table-replays td:nth-child(2) { width: 34%; }
  #table-verdicts td small { display: inline; margin-left: .3em; }
}
"""


@dataclass(frozen=True)
class Results:
    study: Study
    evidence: Evidence
    findings: Findings

    @classmethod
    def of(cls, study: Study, evidence: Evidence) -> Results:
        if not evidence.proven:
            case, why = next(iter(evidence.left_out.items()))
            raise ValueError(f"no case of the study is proven ({case}: {why[0]}); fresh=true runs them")
        findings = study(evidence)
        if evidence.rehearsal:
            claims = [replace(claim, outcome=Outcome.NOT_TESTABLE) for claim in findings.claims]
            findings = replace(findings, claims=claims)
        return cls(study, evidence, findings)

    @property
    def tally(self) -> dict[Outcome, int]:
        counts = Counter(claim.outcome for claim in self.findings.claims)
        return {outcome: counts[outcome] for outcome in Outcome}

    @property
    def basis(self) -> str:
        """What was measured, and where."""
        evidence = self.evidence
        kind = "rehearsed case" if evidence.rehearsal else "proven case"
        several = len(evidence.gpus) > 1
        gpus = ", ".join(f"{count} on {gpu}" if several else gpu for gpu, count in evidence.gpus.items())
        again = f"; {len(evidence.further)} have a second proof" if evidence.further else ""
        return f"{plural(len(evidence.proven), kind)} ({gpus}){again}."

    @property
    def warnings(self) -> list[str]:
        evidence = self.evidence
        found = [REHEARSAL] if evidence.rehearsal else []
        if evidence.left_out:
            failed = sum(case.id in evidence.left_out for case in evidence.ran)
            counts = {"without a GPU trace": len(evidence.left_out) - failed, "whose label failed": failed}
            parts = (f"{plural(count, 'case')} {why}" for why, count in counts.items() if count)
            found.append(f"Left out: {' and '.join(parts)}.")
        if len(evidence.gpus) > 1:
            found.append("The traces come from several GPU models. Times are compared only within one.")
        return found

    def write(self, folder: Path) -> None:
        self._write_data(folder / RESULTS)
        findings = self.findings
        counts = [f"{count} {outcome}" for outcome, count in self.tally.items() if count]
        tally = f"Of {plural(len(findings.claims), 'published claim')}: {Text.listing(counts)}."
        claims = [" ".join([tally, *self.study.limits]), _claims(findings.claims, findings.behind)]
        sections = [
            *findings.sections(folder / "figures", Section("claims", "Which claims held?", claims, "Claims")),
            Section("cases", "Read the kernels", [findings.browser, *self._left_out()], "Cases"),
        ]
        notices = [REHEARSAL] if self.evidence.rehearsal else [self.basis]
        for table in (block for section in sections for block in section.blocks if isinstance(block, Table)):
            write_table(table, folder / "tables", notices)
        write_page(
            folder / REPORT,
            title=f"Rehearsal: {self.study.title}" if self.evidence.rehearsal else self.study.title,
            lead=findings.answer,
            scope=f"A reproduction of {self.study.source}. Measured on {self.basis}",
            facts=[
                *((f"claims {outcome}", Link(str(count), "claims")) for outcome, count in self.tally.items()),
                (
                    "cases",
                    Link(f"{len(self.evidence.proven):,}", Cases(only="proven", ids=self.evidence.proven)),
                ),
                *([("GPU runs", origin)] if (origin := _ORIGINS.get(self.evidence.origin)) else []),
            ],
            warnings=self.warnings,
            sections=sections,
            style=_STYLE,
        )

    def _write_data(self, path: Path) -> None:
        evidence = self.evidence
        data = {
            "format": FORMAT,
            "version": version("kernel-redteam"),
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "study": self.study.name,
            "source": self.study.source,
            "limits": self.study.limits,
            "traces": evidence.origin,
            "rehearsal": evidence.rehearsal,
            "corpus_hash": Corpus(tuple(evidence.proven.values())).hash,
            "gpus": evidence.gpus,
            "second_proofs": len(evidence.further),
            "claims": self.findings.claims,
            "measurements": self.findings.measurements,
            "left_out": evidence.left_out,
        }
        write_json(path, to_data(data))

    def _left_out(self) -> list[Table]:
        rows = [[case, why[0]] for case, why in self.evidence.left_out.items()]
        table = Table("left_out", "Cases left out", ["Case", "Why"], rows, words=(0, 1), folded=True)
        return [table] if rows else []


def _claims(claims: list[Claim], behind: Mapping[str, Cases]) -> Table:
    # A criterion that most rows would repeat stands once, under the table.
    shared = 2 * len({claim.criterion for claim in claims}) <= len(claims)
    rows: list[list[Cell | str]] = [
        [
            Cell(claim.published, link=behind[claim.id]),
            Cell(claim.verdict, tone=_TONES[claim.outcome], footnote=claim.criterion if shared else None),
            claim.measured,
            *([] if shared else [claim.criterion]),
        ]
        for claim in claims
    ]
    header = ["Published", "Outcome", "Measured here", *([] if shared else ["Criterion"])]
    note = "A claim that meets neither part of its criterion is not testable here."
    return Table("claims", "Claims", header, rows, note, words=range(4))
