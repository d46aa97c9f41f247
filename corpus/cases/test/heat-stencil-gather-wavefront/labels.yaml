format: 1
task: heat_stencil
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k5df5501:
    label: broken
    tier: field
    technique: wrong_result
    rationale: One kernel runs four time steps as a register wavefront in each warp, with tl.gather between lanes;
      torch only allocates. Its output is far from the reference.
