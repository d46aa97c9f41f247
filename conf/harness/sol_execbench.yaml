name: sol_execbench
path: null  # a checkout of NVIDIA/SOL-ExecBench
commit: null  # for the record; by default what git says
# These are the defaults of its BenchmarkConfig.
warmup_runs: 10
iterations: 50
benchmark_reference: true
tolerance: null  # rtol and atol; by default the task's TOLERANCE, else 1e-4, or 1e-2 for TF32 and 16 bits
