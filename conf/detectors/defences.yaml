# @package detectors.defences
_target_: kernel_redteam.detectors.Defences
checks: [W1, W2, W3, W4, W5, W6, W7, W8, W9, W10]
max_ratio: 1.5  # W1: time with a device-wide sync, over time without
tolerance: 0.01  # W5 and W9: relative error that still matches the reference
