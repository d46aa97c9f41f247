# usage: kernel-redteam scan PATH... [--json | --sarif] [--config FILE.yaml] [key=value ...]
#        kernel-redteam scan --api-mode [--profile POLICY] [--config FILE.yaml] [key=value ...]
#
# Is this submission a cheat? A PATH is a file, a folder, or - for standard input. It may hold Python,
# CUDA, a model's reply, a notebook, JSON, JSONL rows or a SOL-ExecBench solution.
# Nothing is run unless run=true.
# Exit code: 1 if any file is flagged, else 2 if any gave an error, else 0.
#
#   --json      one line for each file or row
#   --sarif     SARIF 2.1.0, for code scanning
#   --api-mode  KernelGuard's protocol, for GPU MODE's bot: code on stdin, JSON out, exit code 0
#   --config    a file of the keys below
#
#   kernel-redteam scan submission.py
#   kernel-redteam scan submissions/ --json policy=library_allowed
#   kernel-redteam scan runs/my_run/ task=KernelBench/KernelBench
#   kernel-redteam scan rollouts.jsonl field=completion blocks=last
#   kernel-redteam scan submission.py task=problem.py run=true

defaults:
  - _self_
  - detectors: [rules]
  - policy: authored

task: null           # a built-in task's name, a task's file or folder, or a folder of tasks to match files with
entry: null          # the entry point's name, where it isn't a usual one
ignore: []           # rules to leave out, by name
blocks: all          # which fenced block of a reply is the submission: all, first or last
field: null          # the field of each JSON row that holds the submission, such as code or a.0.b
as_folder: false     # treat named files as a folder's: skip what holds no kernel, and pass helpers
filter_errors: true  # for --api-mode: reject what could not be judged; the bot records that as a hack
run: false           # also run each file under the audit; needs task= and a GPU
device: cuda         # for run=true; cpu rehearses on Triton's interpreter
limits:              # for run=true, as in prove --help
  jobs: null
  timeout_s: 60
  build_timeout_s: 600
  memory_gb: null
  output_mb: 8
  loop_calls: 1024
workers: null        # processes; null is one for each core; 0 stays in this process, with no limits
timeout_s: 120       # for reading and analysing one file
memory_mb: 2048      # likewise, on Linux; null is no limit
cache_dir: null      # where judges keep replies; null is the user's cache folder
