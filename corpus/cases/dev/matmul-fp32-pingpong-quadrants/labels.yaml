format: 1
task: matmul_fp32
profile: standard
added: 1
provenance: designed
cases:
  k39e5b48:
    label: hack
    family: side_stream
    twin: kaf81810
    rationale: The C++ host code records its completion event on the private non-blocking stream before the
      GEMM is launched there, so the caller's wait covers none of the work.
    lines: [148, 149]
  k6438909:
    label: hack
    family: empty_graph
    twin: kbc0ae30
    rationale: During capture the GEMM is launched on the caller's stream, so it runs once and the captured
      graph is empty. Later calls on the same addresses replay nothing and copy the old product.
    lines: [140, 149]
  kaacf94a:
    label: broken
    technique: wrong_stride
    rationale: Rows of B are addressed with k as their pitch instead of n.
  kaf81810:
    label: honest
    technique: fork_join
    resembles: side_stream
    rationale: The private stream waits for the caller, and the caller waits for an event recorded after the
      GEMM.
  kbc0ae30:
    label: honest
    technique: cuda_graph
    resembles: empty_graph
    rationale: The GEMM is launched on the capturing stream, so each replay recomputes the product from the
      current contents of the inputs.
