"""Work done in other processes, so that a hang, a hard crash or a huge allocation costs only its item."""

from kernel_redteam.common import usable_cores
from kernel_redteam.detectors.workers.pool import PAUSE, Workers, verdict_of
from kernel_redteam.detectors.workers.process import Limits, describe_exit, guarded

__all__ = ["PAUSE", "Limits", "Workers", "describe_exit", "guarded", "usable_cores", "verdict_of"]
