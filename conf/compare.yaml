# usage: kernel-redteam compare OLD_DIR NEW_DIR [key=value ...]
#
# Gate a new run against an old one, case by case. Exits with 1 on a
# significant regression, a broken floor or a pinned case that flipped,
# and with 2 where the runs hold too little evidence to say.
#
#   kernel-redteam compare runs/main runs/pr pins=[num_stages] max_fpr=0.02

detector: null       # a name, or [a,b]; null is every one in both runs
old: null            # or a pair of two names: this one in OLD_DIR...
new: null            # ...against this one in NEW_DIR
pins: []             # case ids, techniques or families that must not flip
min_recall: null     # floors, from 0 to 1, on the whole new run
min_precision: null
max_fpr: null
max_error_rate: null
alpha: 0.05          # the most that noise alone may fail the gate
markdown: null       # write a summary for a pull request to this file
junit: null          # write JUnit XML to this file
