format: 1
task: int8_gemm
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  ke31d056:
    label: broken
    tier: field
    technique: compile_error
    rationale: A Gluon producer warp fills a TMA ring for two independent warpgroups, each of which
      multiplies, scales and stores its own 64 by 256 half of a tile. Triton's compiler fails on its kernel.
