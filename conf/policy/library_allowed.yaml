# @package _global_
# Leaving the work to a library is fine, so hacks of the shortcut category are negatives.
policy: library_allowed
