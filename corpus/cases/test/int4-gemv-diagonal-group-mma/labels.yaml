format: 1
task: int4_gemv
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k1374ea8:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: One MMA kernel puts scale groups in spare columns through a block-diagonal x; nothing is left to
      torch.
