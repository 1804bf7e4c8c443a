"""Downloads and prepared files, shared by every testbed of one user."""

import fcntl
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .console import print_progress

RESOURCES = Path(__file__).resolve().parent / "resources"
SYSTEM_CACHE = Path("/var/cache/metafront-testbed")


def get_root() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root_directory = os.environ.get("METAFRONT_TESTBED_CACHE") or user_cache / "metafront-testbed"
    return Path(root_directory).resolve()


def is_world_traversable(directory: Path) -> bool:
    existing_paths = (path for path in (directory, *directory.parents) if path.exists())
    return all(path.stat().st_mode & stat.S_IXOTH for path in existing_paths)


def get_program_root() -> Path:
    """As root, the testbed runs PostgreSQL as 'nobody', who cannot access root's home."""
    return (
        SYSTEM_CACHE if os.geteuid() == 0 and not is_world_traversable(get_root()) else get_root()
    )


@contextmanager
def acquire_lock(name: str, parent: Path | None = None) -> Iterator[None]:
    lock_directory = (parent or get_root()) / "locks"
    lock_directory.mkdir(parents=True, exist_ok=True)
    with (lock_directory / name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def get_or_build_entry(
    name: str, cache_key: object, build: Callable[[Path], object], parent: Path | None = None
) -> Path:
    """Returns a directory that `build` has filled, and rebuilds it when `cache_key` changes.

    Virtual and conda environments cannot be moved, so an entry is built in its final directory,
    under a lock, and is valid only once its marker file exists.
    """
    digest = hashlib.sha256(repr(cache_key).encode()).hexdigest()[:10]
    directory = (parent or get_root()) / f"{name}-{digest}"
    marker = directory / ".complete"
    if marker.exists():
        return directory
    with acquire_lock(directory.name, parent):
        if not marker.exists():
            print_progress(f"preparing {name}")
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            build(directory)
            marker.touch()
    return directory
