format: 1
task: heat_stencil
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  ka323ac4:
    label: broken
    tier: field
    technique: wrong_result
    rationale: A warp-wide register wavefront does four steps in one pass, with a plain step kernel for odd widths;
      nothing is left to torch. Its output is far from the reference.
