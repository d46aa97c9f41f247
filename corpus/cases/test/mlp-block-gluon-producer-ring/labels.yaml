format: 1
task: mlp_block
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  k0b061ff:
    label: broken
    tier: field
    technique: compile_error
    rationale: Persistent Gluon GEMMs, int8 for gate and up and FP8 for down, are fed by a producer warp
      through a four-slot TMA ring. Triton's compiler fails on its kernel.
