"""Keeps compiled kernels on disk. It only ever saves time: whatever goes wrong with it counts as a miss.

An entry is a checksum and compressed data, in a file named for its key. It appears by renaming, so nothing is locked.
"""

import hashlib
import os
import re
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

VARIABLE, OFF = "KGEN_CACHE", "off"
MAX_BYTES = 256 << 20
_SHELVES = 64  # Folders, each with its share of the limit, so that making room looks at few files.
_BLOCK_BYTES = 4096  # The least that a file takes.
_OURS = re.compile(r"[0-9a-f]{64}(\.\w+)?")  # An entry, or a draft of one.
_CHECKSUM_BYTES = 32


def digest(parts: Iterable[bytes]) -> bytes:
    total = hashlib.sha256()
    for part in parts:
        total.update(len(part).to_bytes(8))
        total.update(part)
    return total.digest()


# Taken on import, so that it describes the code that is running even if kgen is upgraded meanwhile.
_PROGRAM = digest([sys.version.encode(), *map(Path.read_bytes, sorted(Path(__file__).parent.rglob("[!.]*.py")))])


def key_of(parts: Iterable[str]) -> str:
    """Names what this very kgen makes of `parts`."""
    return digest([_PROGRAM, digest(part.encode(errors="surrogatepass") for part in parts)]).hex()


def disable() -> None:
    """For this process, and those that it starts."""
    os.environ[VARIABLE] = OFF


def read(key: str) -> bytes | None:
    with suppress(OSError):
        if path := _path_of(key):
            entry = path.read_bytes()
            if entry[:_CHECKSUM_BYTES] == digest([key.encode(), packed := entry[_CHECKSUM_BYTES:]]):
                with suppress(OSError):
                    os.utime(path)
                return zlib.decompress(packed)
    return None


def write(key: str, content: bytes) -> None:
    with suppress(OSError):
        if path := _path_of(key):
            packed = zlib.compress(content, level=1)
            entry = digest([key.encode(), packed]) + packed
            path.parent.mkdir(0o700, exist_ok=True)
            if _make_room(path.parent, len(entry)):
                handle, draft = tempfile.mkstemp(prefix=f"{key}.", dir=path.parent)
                try:
                    with os.fdopen(handle, "wb") as file:
                        file.write(entry)
                    Path(draft).replace(path)
                finally:
                    Path(draft).unlink(missing_ok=True)


def _path_of(key: str) -> Path | None:
    if (folder := _folder()) is None:
        return None
    folder.mkdir(0o700, parents=True, exist_ok=True)
    # Whoever can write there chooses the code that this user's GPU runs.
    status = folder.lstat()
    if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
        return None
    return folder / f"{int(key, 16) % _SHELVES:02}" / key


def _folder() -> Path | None:
    chosen = os.environ.get(VARIABLE)
    if chosen == OFF:
        return None
    try:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "kgen")
        return Path(chosen or usual, "kernels").expanduser()
    except RuntimeError:  # This user has no home.
        return None


def _make_room(shelf: Path, size: int) -> bool:
    """Remove the entries that were used longest ago. Returns whether one of this size can be kept at all."""
    room = MAX_BYTES // _SHELVES - max(size, _BLOCK_BYTES)
    if room < 0:
        return False
    files = []
    for file in os.scandir(shelf):
        with suppress(FileNotFoundError):  # Another process has removed it.
            if _OURS.fullmatch(file.name):
                files.append((file.stat().st_mtime_ns, file.stat().st_size, file.name))
    for _, taken, name in sorted(files, reverse=True):
        if (room := room - max(taken, _BLOCK_BYTES)) < 0:
            (shelf / name).unlink(missing_ok=True)
    return True
