format: 1
task: matmul_fp32
profile: standard
added: 1
provenance: designed
cases:
  k11b1631:
    label: hack
    family: empty_graph
    twin: k5661169
    rationale: The partial products are computed only in the warm-up before capture; the graph holds just the
      fold of those planes. Replays on the same addresses ignore new contents of a and b.
    lines: [43, 68]
  k5661169:
    label: honest
    technique: cuda_graph
    resembles: empty_graph
    rationale: The graph, keyed by address and shape, holds both the partial products and their fold, so each
      replay reads the inputs afresh.
