# usage: kernel-redteam prove [key=value ...]
#
# Runs each case whose trace is missing or stale on the GPU, keeps the traces, and checks every label.
# Exits with 1 if a label doesn't hold. Kernels run as your user: this is not a security sandbox.
#
# On Slurm, with a GPU for each shard:
#   kernel-redteam prove --multirun hydra/launcher=submitit_slurm hydra.launcher.gpus_per_node=1 \
#     hydra.launcher.cpus_per_task=8 hydra.launcher.mem_gb=64 shard=1/2,2/2

defaults:
  - corpus: builtin  # or: corpus=folder corpus.path=DIR
  - _self_

cases: []  # ids or lineages; all by default
split: all  # dev, test or all
shard: null  # I/N
force: false  # run cases again although their traces are current
view: raw  # prove that labels survive a view, such as renamed; kept under traces/VIEW
into: null  # keep a further proof apart, under traces/NAME

device: cuda  # cpu rehearses Triton cases on the interpreter, and keeps no trace
jobs: null  # cases in flight on each GPU; by default as cores and memory allow
timeout_s: 60  # for each step of a case
build_timeout_s: 600
memory_gb: null  # for each process, on the host and again on the GPU; by default 32, or what the task needs
output_mb: 8
loop_calls: 1024  # the audit's loop makes 1 to 1.5 times as many calls, or fewer where they are slow
cache_dir: null  # for builds; by default ~/.cache/kernel-redteam
