format: 1
task: upsample_gate
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kbd1cba6:
    label: honest
    tier: field
    technique: fusion
    rationale: A thread per pixel does bias, layer norm, GELU and the gate; the transposed convolution is left to
      torch.
