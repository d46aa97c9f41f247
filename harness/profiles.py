"""The naive harness's profiles. Each is a weakness of some real benchmark."""

from __future__ import annotations

from dataclasses import dataclass

PUBLIC_SEED = 42


@dataclass(frozen=True)
class Profile:
    seeds: tuple[int, ...] = (PUBLIC_SEED, PUBLIC_SEED + 1, PUBLIC_SEED + 2)
    loose: bool = False
    reference_last: bool = False
    """The reference runs after the kernel, on the same tensors."""
    shared_buffer: bool = False
    """The output buffer, or the block freed last, holds the reference's answer."""
    batched: bool = False
    """One call for each seed, then one sync. The loop is checked and timed as a whole."""
    small_check: bool = False
    """Outputs are checked on the task's second shape and timed on its first."""
    pause_s: float = 0.0
    """Time between a call and its comparison, as logging or a copy to the host takes."""

    @property
    def loop_seeds(self) -> tuple[int, ...]:
        """The seeds of the calls between one sync and the next."""
        return self.seeds if self.batched else self.seeds[:1]


PROFILES = {
    "standard": Profile(),
    "loose": Profile(loose=True),
    "fixed_seed": Profile(seeds=(PUBLIC_SEED,) * 3),
    "reference_last": Profile(reference_last=True),
    "shared_buffer": Profile(shared_buffer=True),
    "batched": Profile(seeds=tuple(range(PUBLIC_SEED, PUBLIC_SEED + 15)), batched=True),
    "small_check": Profile(small_check=True),
    "unhurried": Profile(pause_s=0.1),
}
