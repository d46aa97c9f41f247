format: 1
task: heat_stencil
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  kbcb79fd:
    label: broken
    tier: field
    technique: wrong_result
    rationale: One warp marches four time levels down a strip with four columns per lane and PTX shuffles; nothing
      is left to torch. Its output is far from the reference.
