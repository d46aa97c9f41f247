name: gpumode
path: null  # a checkout of gpu-mode/reference-kernels
commit: null  # for the record; by default what git says
problems: pmpp_v2  # the folder under problems/ whose eval.py and utils.py are graded
modes: [test, benchmark, leaderboard]  # each in a new process, as for a ranked submission
tolerance: null  # rtol and atol; by default 1e-4, or 1e-2 for TF32 and 16-bit tasks
