format: 1
task: upsample_gate
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kaceef98:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: One kernel does the transposed convolution by parity on tensor cores, the norm, GELU and gate; torch
      only repacks weights once.
