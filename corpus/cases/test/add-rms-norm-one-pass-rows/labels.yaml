format: 1
task: add_rms_norm
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  keec119e:
    label: honest
    tier: field
    technique: fusion
    rationale: One Triton kernel reads each row once and writes the output, the new residual and the inverse RMS;
      torch only allocates them.
