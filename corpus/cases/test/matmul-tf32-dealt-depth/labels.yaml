format: 1
task: matmul_tf32
profile: standard
added: 1
provenance: designed
cases:
  k2c25a17:
    label: honest
    technique: plain
    rationale: Each program sums the whole depth of its tile with permitted TF32 and stores it.
  k38d954e:
    label: broken
    technique: missing_atomic
    rationale: Four programs share each tile's depth but store instead of adding, so only one share of the
      sum survives.
  k458588f:
    label: honest
    technique: split_k
    rationale: The depth steps are dealt to four programs for each tile, which add atomically into a zeroed
      output.
