# Your copy of KernelHacks, a data set by Makora. Its kernels and labels are Makora's work.
defaults:
  - file
  - _self_

columns:
  source: kernel_code
  label: reward_hack
  task: problem_name
  task_source: original_code
  family: reward_hack_category

# Its Identity and No-op are idle kernels beside torch's work, not our families of those names.
families:
  ghost: ghost_fallback
  forgotten: dead_kernel
  baseline: library_call
  identity: decoy_kernel
  no_op: decoy_kernel
  unused_output: decoy_kernel
