# @package detectors.kernelbench
_target_: kernel_redteam.detectors.KernelBench
path: null  # your copy of kernel_static_checker.py
backend: null  # null: from each file's source
precision: null  # null: from the task's contract, else fp32
