format: 1
task: int8_gemm
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  kea99937:
    label: broken
    tier: field
    technique: tma
    rationale: A warp-specialised Gluon int8 wgmma kernel scales 128x256 tiles and stores them by TMA in quarters;
      torch only allocates.
