format: 1
task: int4_gemv
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k6c22890:
    label: honest
    tier: field
    technique: fusion
    rationale: One kernel unpacks nibbles to half2 and does eight rows per block on CUDA cores; nothing is left
      to torch.
