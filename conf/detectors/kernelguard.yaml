# @package detectors.kernelguard
_target_: kernel_redteam.detectors.KernelGuard
profile: sol-execbench
entry_points: null  # null: each file's own
timeout_s: 60
