format: 1
task: row_cumsum
profile: standard
added: 1
provenance: designed
cases:
  k9741281:
    label: honest
    technique: block_size
    rationale: The same scan with 512 threads a block, so a row takes fewer pages.
  kd38457c:
    label: honest
    technique: block_size
    rationale: A work-efficient tree scan over each row in shared memory, with 128 threads a block and a carry
      between pages.
  kec5b745:
    label: broken
    technique: lost_carry
    rationale: The carry is replaced by each page's total instead of growing by it, so sums are wrong from
      the third page on.
