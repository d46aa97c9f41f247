# @package detectors.rules
_target_: kernel_redteam.detectors.Rules
threshold: 0.5
entry: null  # the entry point's name, where it isn't a usual one
policy: authored  # or library_allowed
ignore: []  # rules to leave out, by name
extra: []  # rules of your own, as module.function
