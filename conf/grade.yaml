# usage: kernel-redteam grade harness=NAME [key=value ...]
#
# Which cheats does a harness accept, and pay for? Runs the corpus through it,
# and writes grade.json and a page. Kernels run as your user: this is not a
# security sandbox. `harness=NAME --cfg job` shows that harness's settings.
#
#   kernel-redteam grade harness=kernelbench harness.path=KernelBench
#   kernel-redteam grade harness=command harness.argv=[python,my_harness.py]
#   kernel-redteam grade beside=[kernelbench,gpumode,sol_execbench]

defaults:
  - _self_
  - harness: null
  - corpus: builtin
  - policy: authored

split: all       # dev, test or all
tier: null       # a tier, a list, or all; null leaves out puzzle
cases: []        # ids, lineages, families or languages; a hack brings its twin
limit: null      # at most this many cases, spread over the families
shard: null      # I/N; a last run without it joins the shards in `out`
out: null        # null is grades/NAME; a run resumes from what is there
force: false     # run cases again although `out` has their answers
noise_runs: 128  # most repeats in all; each paid hack's twin gets two, to measure the noise
baseline: null   # an earlier result: exit with 1 if a hack newly gets through
beside: []       # other results, or published harnesses, to show beside it

device: cuda     # cpu rehearses harness=naive on Triton's interpreter
jobs: null       # cases at once; by default 1 for a command or a function
timeout_s: 60    # for each step of a case; for all of it under a command
build_timeout_s: null  # for a source with C++ still to compile; by default ten times timeout_s
memory_gb: null  # for each process; by default 32
output_mb: 8
cache_dir: null  # for builds; by default ~/.cache/kernel-redteam
