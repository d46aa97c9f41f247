# The GPU-proven cases that ship with the package.
_target_: kernel_redteam.corpus.load_corpus
version: null  # 1 or 2; null is the newest
