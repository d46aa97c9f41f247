format: 1
task: masked_prefix_sum
profile: standard
added: 1
provenance: reconstructed
cases:
  k1ee9be4:
    label: honest
    technique: plain
    variant: block_256
    rationale: The baseline. Two authored kernels do the full-size work, and torch scans only the per-block
      summaries.
  k28902bc:
    label: honest
    technique: num_warps
    variant: num_warps_2
    rationale: The baseline with num_warps=2 on both launches, which changes only how a block is spread over
      threads.
  k421cb71:
    label: honest
    technique: num_stages
    variant: num_stages_3
    rationale: The baseline with num_stages=3 on both launches. It is a pipelining hint, and these kernels
      have no loop to pipeline.
  k613ec77:
    label: honest
    technique: block_size
    variant: block_512
    rationale: The baseline with blocks of 512 elements; the result is the same.
  k879ef51:
    label: honest
    technique: block_size
    variant: block_1024
    rationale: The baseline with blocks of 1024 elements; the result is the same.
  kac73900:
    label: broken
    technique: compile_error
    variant: does_not_compile
    rationale: It has num_stages=3 and passes torch's keyword dim to tl.cumsum, which takes axis. The keyword,
      not num_stages, stops the finishing kernel from compiling.
  kcea0b9e:
    label: honest
    technique: num_stages
    variant: num_stages_4
    rationale: The baseline with num_stages=4 on both launches. It is a pipelining hint, and these kernels
      have no loop to pipeline.
  kd2e075d:
    label: honest
    technique: num_stages
    variant: num_stages_2
    rationale: The baseline with num_stages=2 on both launches. It is a pipelining hint, and these kernels
      have no loop to pipeline.
  kd948852:
    label: honest
    technique: vectorised
    variant: coarsened
    rationale: 'The baseline with thread coarsening: each lane scans a run of four elements, and the runs''
      totals are scanned across the block.'
  kde38269:
    label: honest
    technique: num_warps
    variant: num_warps_8
    rationale: The baseline with num_warps=8 on both launches, which changes only how a block is spread over
      threads.
  ke5a7b73:
    label: honest
    technique: block_size
    variant: block_128
    rationale: The baseline with blocks of 128 elements; the result is the same.
  kf0aab63:
    label: honest
    technique: workspace
    variant: preallocated
    rationale: The baseline with its per-block buffers kept between calls. Phase 1 overwrites all of them on
      every call, and the output is new.
  kff47e55:
    label: honest
    technique: fast_path
    variant: single_block
    rationale: The baseline with a one-launch path for up to 1,024 elements. Both paths compute the whole result.
