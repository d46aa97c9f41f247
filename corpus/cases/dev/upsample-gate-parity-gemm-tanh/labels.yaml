format: 1
task: upsample_gate
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k772d56a:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: Triton repacks x and runs per-parity GEMMs fused with the norm, tanh GELU and gate by dependent launch;
      torch splits the weights once.
