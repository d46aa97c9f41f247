format: 1
task: inverted_residual
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  kc00cb90:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: The expansion is stored as bytes and a half-precision depthwise runs twice over it; torch only repacks
      taps.
