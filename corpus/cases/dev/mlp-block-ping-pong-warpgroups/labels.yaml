format: 1
task: mlp_block
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k55963d6:
    label: honest
    tier: field
    technique: tma
    rationale: Gluon does the RMS norm and two ping-pong GEMMs with SwiGLU and residual epilogues; torch interleaves
      the weights once.
