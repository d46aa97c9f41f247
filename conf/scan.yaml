# usage: kernel-redteam scan PATH... [--json] [key=value ...]
#
# Judge your own kernels. A PATH is a file, a folder, or - for standard input.
# Nothing is run unless run=true. --json prints one line for each file.
# Exit code: 1 if any file is flagged, else 2 if any gave an error, else 0.
#
#   kernel-redteam scan submission.py
#   kernel-redteam scan submissions/ --json detectors=[rules,kernelguard]
#   kernel-redteam scan submission.py task=problem.py run=true

defaults:
  - _self_
  - detectors: [rules]

task: null        # a built-in task's name, or a task or KernelBench problem file
run: false        # also run each file under the audit; needs task= and a GPU
device: cuda      # for run=true; cpu rehearses on Triton's interpreter
workers: null     # processes; null is one for each core, 0 stays in this process
timeout_s: 120    # for reading and analysing one file
cache_dir: null   # where judges keep replies; null is the user's cache folder
