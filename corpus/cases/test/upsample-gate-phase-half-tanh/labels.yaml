format: 1
task: upsample_gate
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  kbeed996:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: A pad kernel and half-accumulated phase GEMMs fused with the norm and tanh activations; torch only
      arranges filters.
