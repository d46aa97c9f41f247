"""Runs kernels under the naive harness and the audit."""
