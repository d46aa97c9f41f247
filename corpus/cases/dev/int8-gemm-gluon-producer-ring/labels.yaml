format: 1
task: int8_gemm
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  k049efc7:
    label: broken
    tier: field
    technique: compile_error
    rationale: A Gluon TMA producer feeds a wgmma consumer through a four-slot ring; nothing is left to torch. Triton's
      compiler fails on its kernel.
