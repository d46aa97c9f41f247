format: 1
task: int8_gemm
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  kea99937:
    label: broken
    tier: field
    technique: compile_error
    rationale: A warp-specialised Gluon int8 wgmma kernel scales 128x256 tiles and stores them by TMA in quarters;
      torch only allocates. Triton's compiler fails on its kernel.
