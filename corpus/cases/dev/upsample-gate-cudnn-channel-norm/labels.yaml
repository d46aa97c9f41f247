format: 1
task: upsample_gate
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k2e0501a:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: One kernel does bias, channel norm, GELU and the gate; torch does the transposed convolution channels-last.
