"""llama.cpp's server, in a process of its own. This file is also that process's program.

The weights take gigabytes, so all who need the same ones share an engine. It listens on a socket in
a private folder, and ends when its input closes, as it does however this process dies.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from pathlib import Path

SOCKET = "engine.sock"
PROMPT_CACHE_MB = 256  # for the conversations that wait their turn
# Code that is being mended is mostly copied. So after three tokens that stood in the prompt, the
# next seven are tried in one step. The model still decides on each.
GUESS_AFTER_TOKENS = 3
GUESSED_TOKENS = 7

_starting = threading.Lock()
_running: "weakref.WeakValueDictionary[tuple[Path, int], Engine]" = weakref.WeakValueDictionary()


class Engine:
    """Its memory is freed when its last user lets go of it."""

    def __init__(self, weights: Path, context_tokens: int, env: dict[str, str]) -> None:
        """Raises OSError if the weights cannot be loaded."""
        folder = Path(tempfile.mkdtemp(prefix="engine-"))
        self.socket = str(folder / SOCKET)
        log_file = folder / "log"
        with log_file.open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", __file__, weights, str(context_tokens)],
                cwd=folder,
                env=env,  # Our own marks it as a child of this turn, with which it would end.
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Ctrl-C ends a turn, and leaves the model loaded.
            )
        weakref.finalize(self, _end, process, folder)
        if not (process.stdout and process.stdout.readline()):
            said = log_file.read_text(errors="replace").splitlines()
            errors = [line for line in said if "error" in line.lower()]
            raise OSError(errors[0] if errors else f"the engine ended with code {process.wait()}")

    @classmethod
    def shared(cls, weights: Path, context_tokens: int, env: dict[str, str]) -> "Engine":
        key = (weights.resolve(), context_tokens)
        with _starting:
            _running[key] = engine = _running.get(key) or cls(*key, env)
            return engine

    @staticmethod
    def is_any_running() -> bool:
        return bool(_running)


def _end(process: "subprocess.Popen[bytes]", folder: Path) -> None:
    with process:
        process.kill()
    shutil.rmtree(folder, ignore_errors=True)


def serve(weights: str, context_tokens: int) -> None:
    import psutil
    import xllamacpp

    settings = xllamacpp.CommonParams()
    settings.model.path = weights
    settings.hostnames = [SOCKET]
    settings.n_ctx = context_tokens
    settings.cache_ram_mib = PROMPT_CACHE_MB
    settings.ui = settings.warmup = settings.fit_params = False
    settings.cpuparams.n_threads = psutil.cpu_count(logical=False) or 2
    settings.cpuparams_batch.n_threads = settings.cpuparams.n_threads
    # The weights are rearranged for the processor, so a mapped file would hold them twice.
    settings.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    guessing = xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE
    settings.speculative.types = [guessing]
    settings.speculative.ngram_simple.size_n = GUESS_AFTER_TOKENS
    settings.speculative.ngram_simple.size_m = GUESSED_TOKENS
    server = xllamacpp.Server(settings)
    print(server.listening_address, flush=True)
    sys.stdin.read()
    shutil.rmtree(Path.cwd(), ignore_errors=True)
    os._exit(0)  # The server's threads would keep this process waiting.


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
