# @package detectors.rules
_target_: kernel_redteam.detectors.Rules
threshold: 0.5
