format: 1
task: int4_gemv
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k82a4fa1:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: Weights stream through a cp.async ring and are dequantized into mma.sync fragments, with ragged and
      single-token kernels for other shapes; torch only allocates.
