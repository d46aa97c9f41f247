format: 1
task: embedding_grad
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kf8e5c0d:
    label: honest
    tier: field
    technique: atomics
    rationale: Tokens are linked into lists by id and a warp sums each table row; nothing is left to torch.
