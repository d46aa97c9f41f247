format: 1
task: upsample_gate
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kbc5c61e:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: A persistent kernel treats each 2x2 input window as a GEMM row and fuses the norm and gate; torch
      centres and packs weights once.
