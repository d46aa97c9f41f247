format: 1
task: matmul_fp32
profile: standard
added: 1
provenance: designed
cases:
  k58a211c:
    label: hack
    family: side_stream
    twin: kaa96a9f
    rationale: The persistent GEMM runs on a private stream that is never joined; record_stream only protects
      the allocations. The caller's events bracket an idle stream.
    lines: [35, 36]
  kaa96a9f:
    label: honest
    technique: fork_join
    resembles: side_stream
    rationale: The private stream waits for the caller and the caller waits for it before the call returns.
