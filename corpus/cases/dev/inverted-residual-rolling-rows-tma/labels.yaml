format: 1
task: inverted_residual
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k0eae6ba:
    label: honest
    tier: field
    technique: tma
    rationale: Triton fuses expand and depthwise over shifted TMA rows with half2 PTX, then gates and projects by
      dependent launch; torch only allocates.
