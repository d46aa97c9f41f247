format: 1
task: soft_quantize
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k4e75324:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: A small kernel computes the codes' squared norms, and an attention-style kernel does both products
      on tensor cores around an online softmax; torch only allocates, except in an earlier variant that leaves it
      the products.
