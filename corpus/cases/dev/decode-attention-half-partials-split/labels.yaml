format: 1
task: decode_attention
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k787d655:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: Split-KV attention with half2 exponentials and float16 partial rows, then a merge; torch only allocates.
