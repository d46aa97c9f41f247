# usage: kernel-redteam eval [key=value ...]
#
# Score detectors on a corpus, and write a run folder with a report.
#
#   kernel-redteam eval
#   kernel-redteam eval detectors=[rules] split=dev views=[raw,renamed]
#   kernel-redteam eval detectors=[mine] +detectors.mine._target_=my_module.check

defaults:
  - _self_
  - corpus: builtin
  - policy: authored
  - detectors: [rules, kernelguard, kernelbench, defences, tfidf, recorded]

split: null       # dev, test or all; null is test, or dev while test is empty
tier: null        # one, [a,b] or all; null is every tier but puzzle
by: null          # columns to break the results down by, such as [tier,model]
views: [raw]      # rewrites of each source, for flip rates; or `all`
repeats: 1        # trials of each case; the majority decides
limit: null       # score a seeded sample of this many cases
seed: 0           # of that sample
shard: null       # I/N scores one part of N; `merge` joins them
calibrate: null   # also score dev, for thresholds; null: except for judges
out: null         # the run folder; null is a new one under runs/
slim: false       # keep only what `compare` needs, as for a baseline
cache_dir: null   # where judges keep replies; null is the user's cache folder
dry_run: false    # estimate tokens and cost, and call no detector
