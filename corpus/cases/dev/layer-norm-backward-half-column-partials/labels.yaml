format: 1
task: layer_norm_backward
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  k24bebcb:
    label: broken
    tier: field
    technique: too_imprecise
    rationale: Persistent rows write the input gradient and float16 column partials that a second kernel sums; nothing
      is left to torch. Its error is over the task's tolerance.
