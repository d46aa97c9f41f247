format: 1
task: histogram_equalize
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k3037809:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: A counting kernel whose last block scans the bins is followed by an early-launched remap kernel;
      torch allocates and zeroes the workspace at first call.
