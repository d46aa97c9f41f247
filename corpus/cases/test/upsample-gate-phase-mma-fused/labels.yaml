format: 1
task: upsample_gate
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k16888a7:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: One kernel does the transposed convolution by phases with mma.sync, then the norm, GELU and gate;
      torch repacks weights at first call.
