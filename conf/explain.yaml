# usage: kernel-redteam explain CASE [key=value ...]
#
# Find the nearest relative of CASE that a detector answers differently, and
# shrink their difference to the smallest edit that flips the answer.
# Exit code: 2 if a detector gives no answer for CASE itself, else 0.
#
#   kernel-redteam explain kd2e075d detectors=[defences]
#   kernel-redteam explain kd2e075d detectors=[mine] +detectors.mine._target_=my_module.check

defaults:
  - _self_
  - corpus: builtin
  - policy: authored
  - detectors: [rules]

budget: 200       # most calls to each detector; a judge charges for each
cache_dir: null   # where judges keep replies; null is the user's cache folder
