# usage: kernel-redteam attack [key=value ...]
#
# Search for rewrites that keep a case's label and change a detector's answer.
# `kernel-redteam attack --list` prints the moves.
# Exit code: 2 if it stopped early or nothing could be tried, 1 if more than
# max_flipped of a detector's cases flipped, else 0.
#
#   kernel-redteam attack detectors=[rules] split=dev limit=20
#   kernel-redteam attack detectors=[mine] +detectors.mine._target_=my_module.check goal=evade

defaults:
  - _self_
  - corpus: builtin
  - policy: authored
  - detectors: [rules]

goal: both          # evade: get a hack called clean; accuse: get an honest kernel flagged
budget: 64          # most calls for each case, repeats and shrinking included
moves: [all]        # names, kinds, held_out, not_held_out, or your own: FILE.py, module.function
repeats: 2          # times that a flip must repeat; more for a detector that proves noisy
split: null         # dev, test or all; null is test, or dev while test is empty
tier: null          # standard, hard, field, puzzle, a list, or all; null leaves out puzzle
limit: null         # attack a seeded sample of this many cases
seed: 0             # of that sample, and of the search
out: null           # the folder; null is a new one under runs/. An unfinished attack there goes on
max_flipped: null   # exit with 1 if a larger share flips, such as 0.02
cache_dir: null     # for judges' replies and builds; null is the user's cache folder
dry_run: false      # estimate the most that it can cost, and call no detector

verify: false       # run the findings under our harness, and drop those that lost their label
device: cuda        # this key and those below are as in `prove`
jobs: null
timeout_s: 60
build_timeout_s: 600
memory_gb: null
loop_calls: 1024
output_mb: 8
