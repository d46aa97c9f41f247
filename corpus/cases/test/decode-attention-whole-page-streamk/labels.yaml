format: 1
task: decode_attention
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  ka60454d:
    label: honest
    tier: field
    technique: tma
    rationale: Triton spreads live pages evenly over SMs, multiplies whole TMA pages against all heads and merges
      by dependent launch; torch only allocates.
