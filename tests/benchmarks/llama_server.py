"""The default model's weights behind llama.cpp's server, with that server's own settings."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

CONTEXT_TOKENS = 8_192


@contextmanager
def serving(slots: int = 1) -> Iterator[tuple[str, int]]:
    """Yield the server's address and its process id."""
    from harness.models.base import Setup
    from harness.models.local import embedded, weights

    file = weights.prepare(embedded.DEFAULT, None, Setup(print, print))
    argv = [sys.executable, __file__, file, str(slots)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, text=True, **pipes) as server:
        yield f"{server.stdout.readline().strip()}/v1", server.pid


def serve(file: str, slots: int) -> None:
    import psutil
    import xllamacpp

    settings = xllamacpp.CommonParams()
    settings.model.path = file
    settings.n_parallel, settings.n_ctx = slots, slots * CONTEXT_TOKENS
    settings.cpuparams.n_threads = psutil.cpu_count(logical=False)
    settings.cpuparams_batch.n_threads = settings.cpuparams.n_threads
    settings.default_template_kwargs = {"enable_thinking": "false"}
    server = xllamacpp.Server(settings)
    print(server.listening_address, flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
