"""One module or folder for each command, with `run(words)` returning its exit code."""
