"""Get an embedded model's weights onto this machine, as a GGUF file."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from harness.errors import InputError
from harness.models.base import Setup

FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja"]
GIGABYTE = 10**9
CONVERTED_SHARE = 0.32  # of the size of the original weights
PROGRESS_SECONDS = 15


def prepare(name: str, token: str | None, setup: Setup) -> Path:
    """Return the file to load. `name` is a .gguf file or a model's folder, here or on the hub.

    A converted copy is used without asking the hub, so later starts work offline.
    """
    source = Path(name).expanduser()
    if name.endswith(".gguf"):
        return source if source.is_file() else _download_file(name, token, setup)
    copy = converted_file(name)
    if copy.is_file():
        return copy
    with _one_run_at_a_time(copy, setup):
        if not copy.is_file():
            _convert(source if source.is_dir() else download(name, token, setup), copy, setup)
    return copy


def converted_file(name: str) -> Path:
    """Where the copy of a model is kept, in Hugging Face's cache.

    Its name covers a local folder's files, so a stale copy is never used.
    """
    from huggingface_hub import constants

    identity = [name]
    folder = Path(name).expanduser()
    if folder.is_dir():
        for file in sorted(folder.resolve().iterdir()):
            identity.append(f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}")
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
    return Path(constants.HF_ASSETS_CACHE, "agent-harness", f"{folder.name}-{digest}.gguf")


def gigabytes(size: float) -> str:
    return f"{size / GIGABYTE:.1f} GB"


@contextmanager
def _one_run_at_a_time(copy: Path, setup: Setup) -> Iterator[None]:
    """Make a second run wait for the first one's work, instead of doing it again beside it."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{copy}.lock")
    try:
        held = lock.acquire(timeout=2)
    except Timeout:
        setup.progress("waiting for another run that is preparing the same model")
        held = lock.acquire()
    with held:
        yield


def _need_disk(size: float, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if free < size:
        raise InputError(f"it needs {gigabytes(size)} in {folder}, and {gigabytes(free)} is free")


def _download_file(name: str, token: str | None, setup: Setup) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if name.startswith(("/", ".", "~")) or name.count("/") < 2:
        raise InputError("there is no such file; one on the hub is named OWNER/MODEL/FILE.gguf")
    owner, model, file = name.split("/", 2)
    cached = try_to_load_from_cache(f"{owner}/{model}", file)
    if isinstance(cached, str):
        return Path(cached)
    report = _now_and_then(setup)
    bar = _bar_that_calls(lambda done: report(f"downloaded {gigabytes(done)} of {name}"))
    return Path(hf_hub_download(f"{owner}/{model}", file, token=token, tqdm_class=bar))


def download(name: str, token: str | None, setup: Setup) -> Path:
    """Fetch the files that the cache lacks, after saying how large they are."""
    from huggingface_hub import constants, hf_hub_download, snapshot_download

    from harness.models.local import convert

    no_bar = _bar_that_calls(lambda done: None)
    config = Path(hf_hub_download(name, "config.json", token=token, tqdm_class=no_bar))
    convert.check(json.loads(config.read_bytes()))
    commit = config.parent.name  # A mirror of the hub may list another, which it cannot serve.

    def fetch(bar: type = no_bar, **options: bool) -> Any:
        return snapshot_download(
            name, revision=commit, allow_patterns=FILES, token=token, tqdm_class=bar, **options
        )

    try:
        files = fetch(dry_run=True)
    except OSError:
        return Path(fetch())  # The hub is out of reach. This uses the cache, or names the cause.

    missing = sum(file.file_size for file in files if file.will_download)
    if missing:
        whole = sum(file.file_size for file in files)
        _need_disk(missing + whole * CONVERTED_SHARE, Path(constants.HF_HUB_CACHE))
        setup.progress(
            f"downloading {name}, once: {gigabytes(missing)} to {constants.HF_HUB_CACHE}"
        )
    report = _now_and_then(setup)
    total = gigabytes(missing)
    bar = _bar_that_calls(lambda done: report(f"downloaded {gigabytes(done)} of {total}"))
    return Path(fetch(bar))


def _bar_that_calls(on_bytes: Callable[[int], None]) -> type:
    """A progress bar class for the hub that draws nothing, so that progress can be plain lines."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        def __init__(self, *args: Any, name: str = "", **options: Any) -> None:
            super().__init__(*args, **{**options, "disable": True})
            self._counts_bytes = options.get("unit") == "B"
            self._done = 0

        def update(self, n: float | None = 1) -> None:
            self._done += int(n or 0)
            if self._counts_bytes:
                on_bytes(self._done)

    return Bar


def _now_and_then(setup: Setup) -> Callable[[str], None]:
    """A function that shows its line only if the last one was shown a while ago."""
    shown_at = time.monotonic()

    def report(line: str) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= PROGRESS_SECONDS:
            shown_at = time.monotonic()
            setup.progress(line)

    return report


def _convert(folder: Path, copy: Path, setup: Setup) -> None:
    """Write the copy under another name and then rename it, so that half of one is never loaded."""
    from harness.models.local.convert import convert

    size = CONVERTED_SHARE * sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    _need_disk(size, copy.parent)
    setup.progress(f"converting, once: about {gigabytes(size)} to {copy}")
    unfinished = copy.with_suffix(".unfinished")
    report = _now_and_then(setup)
    try:
        convert(folder, unfinished, meanwhile=lambda: report("still converting"))
        unfinished.rename(copy)
    finally:
        unfinished.unlink(missing_ok=True)
