format: 1
task: decode_attention
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  k7393376:
    label: broken
    tier: field
    technique: wrong_result
    rationale: TMA streams whole cache pages, one masked warpgroup product scores all heads at once, and the
      last of each sequence's four splits merges the partial results. Its output is far from the reference.
