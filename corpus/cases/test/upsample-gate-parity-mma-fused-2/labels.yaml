format: 1
task: upsample_gate
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k30ab7f1:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: One persistent mma kernel does the transposed convolution by parity with norm, GELU and gate in registers,
      with a direct kernel for other channel counts; torch only repacks weights.
