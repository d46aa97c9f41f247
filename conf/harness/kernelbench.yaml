name: kernelbench
path: null  # a checkout of ScalingIntelligence/KernelBench
commit: null  # for the record; by default what git says
# These are the defaults of its scripts/eval_from_generations.py.
num_correct_trials: 5
num_perf_trials: 100
timing_method: cuda_event
static_check: false  # first run its static checker, as scripts/run_and_check.py does
