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
