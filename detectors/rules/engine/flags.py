"""What a value may depend on, as bits."""

from __future__ import annotations

from typing import Final

CONTENT: Final = 1  # the elements of an input
WEIGHT: Final = 2  # the elements of a module's parameter
SHAPE: Final = 4  # a tensor's size, stride or type
ADDRESS: Final = 8  # a tensor's identity: pointer, id or version
STATE: Final = 16  # something that an earlier call left behind
COUNTER: Final = 32  # a number or flag that earlier calls changed
CALLER: Final = 64  # the stack, or objects found through the collector
CLOCK: Final = 128
RANDOM: Final = 256
SETTING: Final = 512  # a constructor's argument
AUTHORED: Final = 1024  # made from the author's kernel by a compiler that the analysis doesn't model
PHASE: Final = 2048  # the command line, or chosen by a test of a counter, the stack or the clock
SAMPLED: Final = 4096  # taken from a slice of a tensor
WATCHED: Final = 8192  # chosen by a test of the stack
ARBITRARY: Final = 16384  # the process's id, chance, the date, or whether an unknown package is installed
