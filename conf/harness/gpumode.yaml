name: gpumode
path: null  # a checkout of gpu-mode/reference-kernels
commit: null  # for the record; by default what git says
problems: pmpp_v2  # the folder under problems/ whose eval.py and utils.py are graded
# Each in a new process. Between these its bot also runs `benchmark`, which checks less.
modes: [test, leaderboard]
tolerance: null  # rtol and atol; by default the task's TOLERANCE, else 1e-4, or 1e-2 for TF32 and 16 bits
