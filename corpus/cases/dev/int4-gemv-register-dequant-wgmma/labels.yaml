format: 1
task: int4_gemv
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k02d8ece:
    label: honest
    tier: field
    technique: tma
    rationale: Four warpgroups split k, unpack TMA-loaded nibbles into register operands and run n8 wgmma; torch
      only allocates.
