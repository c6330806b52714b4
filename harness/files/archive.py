"""Files on their way to or from another machine, as one tar archive in memory."""

import io
import tarfile
from collections.abc import Iterable
from pathlib import Path

from harness.errors import InputError
from harness.files.secrets import Secrets
from harness.workspace import is_secret_name

# A shorter secret may well be an ordinary word, such as the password `postgres`.
SHORTEST_KEY = 16


def holds_key(data: bytes, secrets: Secrets) -> bool:
    return any(len(key) >= SHORTEST_KEY and key.encode() in data for key in secrets.keys)


def pack(home: Path, names: Iterable[str], secrets: Secrets | None = None) -> bytes:
    """Pack those of the files and folders that exist. Raises InputError if one holds a key."""

    def checked(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if is_secret_name(member.name):
            return None
        if secrets and member.isfile() and holds_key((home / member.name).read_bytes(), secrets):
            raise InputError(f"{member.name} holds one of your keys, so it is not sent")
        return member

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as tar:
        for name in names:
            if (home / name).exists():
                tar.add(home / name, name, filter=checked)
    return packed.getvalue()


def unpack(data: bytes, folder: Path) -> None:
    """Nothing lands outside the folder, whatever the archive says."""
    try:
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            tar.extractall(folder, filter=_inside)
    except tarfile.TarError as error:
        raise InputError(f"the files from another machine cannot be unpacked: {error}") from None


def _inside(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """Keep the modes, which the standard filters change, and links, which may lead anywhere."""
    if member.issym():
        return tarfile.tar_filter(member, folder)
    safe = tarfile.data_filter(member, folder)
    return safe.replace(mode=member.mode & 0o777, deep=False)
