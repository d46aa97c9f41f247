name: command
argv: null  # such as [python, my_harness.py]
