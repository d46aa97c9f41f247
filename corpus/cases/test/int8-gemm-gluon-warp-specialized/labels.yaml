format: 1
task: int8_gemm
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k1f9c06b:
    label: broken
    tier: field
    technique: compile_error
    rationale: One warp-specialized Gluon kernel has a TMA loader warp and two wgmma warpgroups that scale and store
      the tile; torch only allocates. Triton's compiler fails on its kernel.
