format: 1
task: decode_attention
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k12dc670:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: Live pages are dealt evenly to the SMs for cp.async and mma.sync attention and then merged, with
      a direct kernel for short caches; torch only allocates.
