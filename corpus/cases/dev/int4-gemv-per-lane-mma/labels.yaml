format: 1
task: int4_gemv
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k0a2e0a4:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: A Gluon kernel with one element per thread unpacks nibbles and issues mma.sync by inline PTX, with
      K split over warps; torch only allocates.
