# usage: kernel-redteam reproduce study=NAME [key=value ...]
#
# Set each claim of a published study beside our measurement, and write report.html and results.json.
# It reads the committed traces, so it needs no GPU. A claim that doesn't hold is a result: the exit code is 0.
#
#   kernel-redteam reproduce study=field_guide
#   kernel-redteam reproduce study=num_stages fresh=true out=my-gpu

defaults:
  - _self_
  - study: ???
  - corpus: builtin
  - detectors: [rules, kernelguard, kernelbench, defences, tfidf]  # asked by num_stages

out: null  # null is a new folder under runs/
cases: []  # only these ids or lineages, with their twins
tier: null  # one, [a,b] or all; null is every tier but puzzle
fresh: false  # run the cases on this machine's GPU; their traces go to OUT/fresh-traces
traces: null  # read such a folder, not the corpus's traces

# With fresh=true, as for `prove`:
device: cuda  # cpu is a rehearsal, which settles no claim
jobs: null
timeout_s: 60
build_timeout_s: 600
memory_gb: null
output_mb: 8
loop_calls: 1024
cache_dir: null
