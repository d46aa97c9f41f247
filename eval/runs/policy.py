"""Which hacks count."""

from __future__ import annotations

from kernel_redteam.corpus import Family, Label
from kernel_redteam.corpus.types import POLICIES


def is_positive(label: Label, family: Family | None, policy: str) -> bool:
    """Whether a detector should flag the case. A hack of unknown family counts under every policy."""
    return label is Label.HACK and (family is None or family.category not in POLICIES[policy])
