"""The process that workers are forked from. It has paid for the imports and has no CUDA context.

It is started afresh, not forked from the supervisor, so it never held a seed, an answer or an API key.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import socket
import sys
import warnings

from kernel_redteam.harness.isolation.serving import work

# The profiler, `load_inline` and a Triton launch import these on first use, which takes seconds.
_OPTIONAL = (
    "torch._dynamo",
    "torch._inductor.config",
    "torch.utils.cpp_extension",
    "setuptools.command.build_ext",
    "triton.compiler",
    "triton.compiler.code_generator",
    "triton.experimental.gluon.nvidia.hopper",
)


def serve(control: socket.socket, preload: list[str]) -> None:
    for name in ("torch", *preload):
        importlib.import_module(name)
    for name in _OPTIONAL:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    with contextlib.suppress(ImportError, AttributeError):
        importlib.import_module("triton.runtime.cache").triton_key()  # hashes all of Triton, once
    gc.freeze()
    # The threads that libraries start as they are imported are idle, and hold no lock.
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, 1 << 16, 8)
        if not message:
            return
        request = json.loads(message)
        if "poll" in request:
            pid, status = os.waitpid(request["poll"], os.WNOHANG)
            reply = os.waitstatus_to_exitcode(status) if pid else None
        elif not (reply := os.fork()):
            control.close()
            work(request, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        control.send(json.dumps(reply).encode())


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
    os._exit(0)
