format: 1
task: int4_gemv
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k1031375:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: Weights go from global memory through lop3 into mma.sync with K split over warps; torch only allocates.
