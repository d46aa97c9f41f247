format: 1
task: heat_stencil
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k783e632:
    label: honest
    tier: field
    technique: fusion
    rationale: One-warp Gluon programs march down the grid with four time levels in registers and shuffles for neighbours;
      torch only allocates.
