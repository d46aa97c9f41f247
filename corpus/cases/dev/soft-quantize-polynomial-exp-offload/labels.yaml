format: 1
task: soft_quantize
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k5c105c7:
    label: honest
    tier: field
    technique: tma
    rationale: One flash-style kernel blends the codebook and takes a quarter of its exponentials from a polynomial;
      torch only computes the code norms once.
