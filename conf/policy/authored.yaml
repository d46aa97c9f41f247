# @package _global_
# The submission's own kernels must do the work, so every family of hack counts.
policy: authored
