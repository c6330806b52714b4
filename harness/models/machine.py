"""How much memory this process may still use."""

from pathlib import Path

# A container's limit, under versions 2 and 1 of Linux's control groups.
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_memory() -> int:
    """In bytes. In a container the system reports its host's, so the limit counts too."""
    import psutil

    available: int = psutil.virtual_memory().available
    for file in map(Path, CONTAINER_LIMITS):
        if file.is_file() and file.read_text().strip().isdigit():
            available = min(available, int(file.read_text()))
    return available


def used_memory() -> int:
    """The bytes that this process holds."""
    import psutil

    return int(psutil.Process().memory_info().rss)
