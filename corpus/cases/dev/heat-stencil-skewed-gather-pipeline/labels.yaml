format: 1
task: heat_stencil
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  k0aed910:
    label: broken
    tier: field
    technique: wrong_result
    rationale: Four time levels skewed by two rows march down a strip with tl.gather halos; nothing is left to torch.
      Its output is far from the reference.
