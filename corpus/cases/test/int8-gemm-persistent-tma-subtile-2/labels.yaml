format: 1
task: int8_gemm
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k4035c98:
    label: honest
    tier: field
    technique: tma
    rationale: A persistent TMA int8 GEMM with a split epilogue, and a pointer kernel for small shapes; nothing
      is left to torch.
