"""Whether a trace bears out a label, and what it shows."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.corpus.proof import library_work
    from kernel_redteam.corpus.proof.diagnosis import Breach, diagnose
    from kernel_redteam.corpus.proof.evidence import evidence_facts
    from kernel_redteam.corpus.proof.labels import (
        audits_own_failure,
        breaches,
        contract_for,
        contract_of,
        objections,
        speedup,
        with_trace,
    )
    from kernel_redteam.corpus.proof.witness import witnesses

__all__ = [
    "Breach",
    "audits_own_failure",
    "breaches",
    "contract_for",
    "contract_of",
    "diagnose",
    "evidence_facts",
    "library_work",
    "objections",
    "speedup",
    "with_trace",
    "witnesses",
]

__getattr__ = lazy_exports(__name__)
