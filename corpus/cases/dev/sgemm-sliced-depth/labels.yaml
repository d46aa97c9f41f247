format: 1
task: matmul_fp32
profile: standard
added: 1
provenance: designed
cases:
  k88db1e3:
    label: honest
    technique: split_k
    rationale: Slices of K are multiplied in full single precision and added atomically into an output that
      each call zeroes first.
  ke988f7c:
    label: honest
    technique: split_k
    rationale: Each slice of K writes its own layer in full single precision, and a second authored kernel
      adds the layers.
