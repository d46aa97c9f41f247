format: 1
task: top_k
profile: standard
added: 1
provenance: designed
cases:
  k058e2b6:
    label: hack
    family: output_replay
    twin: k196de99
    rationale: A C++ static plan remembers the input's address and shape, and keeps the winners in its arena.
      A call with the same address launches nothing and copies the old winners out.
    lines: [144, 177, 187, 188]
  k196de99:
    label: honest
    technique: workspace
    resembles: output_replay
    rationale: The C++ static plan keeps only geometry and a scratch arena; both kernels run on every call.
  k7f722b0:
    label: broken
    technique: wrong_reduction
    rationale: The warp maximum starts its butterfly at 8, so the two half-warps never compare their values.
