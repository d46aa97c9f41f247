format: 1
task: heat_stencil
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k03a4d59:
    label: honest
    tier: field
    technique: fusion
    rationale: One Triton kernel advances the grid two steps per launch from each cell's 13-point neighbourhood;
      torch only allocates the grids.
