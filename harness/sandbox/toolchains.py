"""What ordinary work needs of the machine: its system folders, toolchains and a few variables."""

import glob
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from harness.sandbox.view import follow, is_below, real

SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /etc /sys /nix/store /snap /System /Library".split()
# What a toolchain keeps beside its `bin`. Its settings, which may hold a login, are not among it.
PARTS = """bin sbin lib lib64 libexec include pyvenv.cfg conda-meta ssl *-linux-gnu
    shims versions version plugins installs registry pkg Cellar opt""".split()
PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
# These variables name files that programs load, so those are readable too.
LOADED = """PYTHONPATH LD_LIBRARY_PATH JAVA_HOME GOROOT SSL_CERT_FILE SSL_CERT_DIR PIP_CERT
    REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO""".split()
VARIABLES = """PATH HOME USER LOGNAME SHELL TERM TZ LANG LANGUAGE LC_* CI CC CXX VIRTUAL_ENV
    CONDA_PREFIX CONDA_DEFAULT_ENV PYENV_ROOT PYENV_VERSION RUSTUP_HOME RUSTUP_TOOLCHAIN
    *_VISIBLE_DEVICES *_NUM_THREADS GIT_AUTHOR_* GIT_COMMITTER_*""".split()
FOR_THE_NETWORK = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY".split()
GPUS = ("/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg")
MAX_LINKS = 20
_QUOTED_OR_WHOLE_PATH = re.compile(r"(?:^|(?<=: '))/[^'\n]+", re.MULTILINE)


def variables(environment: Mapping[str, str], network: bool) -> dict[str, str]:
    """Those variables that a command gets."""
    patterns = [*VARIABLES, *LOADED, *(FOR_THE_NETWORK if network else [])]
    passed = {}
    for name, value in environment.items():
        if any(fnmatchcase(name.upper(), pattern) for pattern in patterns):
            passed[name] = value
    return passed


def loaded_by(env: Mapping[str, str]) -> list[Path]:
    entries = os.pathsep.join(env.get(name, "") for name in LOADED).split(os.pathsep)
    return [Path(os.path.normpath(entry)) for entry in entries if os.path.isabs(entry)]


def system() -> list[Path]:
    """The name servers' file is often a link into /run, which is otherwise left out."""
    paths = [*map(Path, SYSTEM), real("/etc"), real("/etc/resolv.conf")]
    return [path for path in paths if path.exists()]


@cache
def private_in_etc() -> list[Path]:
    """What not everybody may read, but this user could: for root, password hashes and host keys."""
    found = []
    for folder, subfolders, files in os.walk(real("/etc")):
        for name in [*subfolders, *files]:
            path = os.path.join(folder, name)
            with suppress(OSError):
                if not os.lstat(path).st_mode & stat.S_IROTH and os.access(path, os.R_OK):
                    found.append(Path(path))
    return found


def devices(patterns: Sequence[str]) -> list[Path]:
    found = [Path(name) for pattern in patterns for name in glob.glob(pattern)]
    return [path for path in found if real(path).is_relative_to("/dev")]  # /dev/fd leads elsewhere.


def folders_on_path(env: Mapping[str, str]) -> list[Path]:
    return [Path(entry) for entry in env["PATH"].split(os.pathsep) if os.path.isabs(entry)]


def editable_installs(parts: Iterable[Path]) -> list[Path]:
    """The source folders that `pip install -e` has entered into these toolchains."""
    found = []
    for library in (part for part in parts if part.name == "lib"):
        for pattern in ("*.pth", "__editable__*.py"):
            for file in library.glob(f"python*/site-packages/{pattern}"):
                with suppress(OSError):
                    found += _QUOTED_OR_WHOLE_PATH.findall(file.read_text(errors="replace"))
    return [Path(name) for name in dict.fromkeys(found)]


def on_path(
    env: Mapping[str, str], home: Path, workspace: Path, is_writable: Callable[[Path], bool]
) -> list[Path]:
    """The folders on the PATH, what their links lead to, and the parts that belong to each."""
    waiting = [*folders_on_path(env), Path(sys.base_prefix, "bin"), *_pythons_of(workspace)]
    seen: set[Path] = set()
    found = []
    while waiting:
        path = waiting.pop()
        target, _ = follow(path, is_writable)
        if path in seen or not target or is_below(real(home), [target]) or not target.exists():
            continue
        seen.add(path)
        found.append(path)
        if path.name in PROGRAM_FOLDERS:
            found += _parts_of(path.parent, home)
            waiting.append(real(path))
        waiting += _linked_programs(path)
        if (path / "rustup").exists():
            found.append(Path(env.get("RUSTUP_HOME") or home / ".rustup"))
    return [path for path in found if path.exists()]


def _parts_of(prefix: Path, home: Path) -> list[Path]:
    """In the home folder and in ~/.local, `share` holds personal data, such as keyrings."""
    if prefix == Path("/"):
        return []
    parts = [path for name in PARTS for path in prefix.glob(name)]
    if prefix in (home, home / ".local", real(home), real(home / ".local")):
        return [path for path in parts if path.name == "lib"]
    return [*parts, prefix / "share"]


def _linked_programs(path: Path) -> Iterator[Path]:
    """Where the links at or in `path` lead: to another toolchain's folder, or to a lone file."""
    links = [str(path)]
    with suppress(OSError), os.scandir(path) as entries:
        links = [entry.path for entry in entries if entry.is_symlink()]
    system_folders = tuple(f"{folder}/" for folder in SYSTEM)
    for link in links:
        for _ in range(MAX_LINKS):
            try:
                link = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
            except OSError:  # This one is no link.
                break
            if not link.startswith(system_folders) and os.path.isfile(link):
                target = Path(link)
                yield target.parent if target.parent.name in PROGRAM_FOLDERS else target


def _pythons_of(workspace: Path) -> Iterator[Path]:
    """The Python behind each of the workspace's virtual environments, if it really is one."""
    for settings in workspace.glob("*/pyvenv.cfg"):
        yield real(settings.parent) / "bin"
        python = settings.parent / "bin/python"
        for folder in (*_linked_programs(python), real(python).parent):
            if any(folder.parent.glob("lib/python*/os.py")):
                yield folder
