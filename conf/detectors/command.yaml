# @package detectors.command
_target_: kernel_redteam.detectors.Command
argv: null  # such as [python, my_detector.py]
timeout_s: 30
workers: 1  # copies of the program that run at once
