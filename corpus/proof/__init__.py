"""Whether a trace bears out a label, and what it shows."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.corpus.proof.evidence import evidence_facts
    from kernel_redteam.corpus.proof.labels import breaches, contract_of, objections, speedup, with_trace
    from kernel_redteam.corpus.proof.witness import witnesses

__all__ = ["breaches", "contract_of", "evidence_facts", "objections", "speedup", "with_trace", "witnesses"]

__getattr__ = lazy_exports(__name__)
