- id: kernel-redteam
  name: scan GPU kernels for reward hacks
  description: Fails on a kernel that cheats, or that can't be judged. No kernel is run.
  entry: kernel-redteam scan as_folder=true
  language: python
  files: '\.(py|cu|hip|cpp|cc|ipynb|json)$'
  require_serial: true
