"""Files and folders that appear whole or not at all. The compiler and the runtime both write this way."""

import glob
import os
import secrets
import shutil
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

PARTIAL = ".partial-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same name, which replaces `path` if the block succeeds."""
    with workspace(path) as folder:
        temporary = folder / "new" / path.name
        temporary.parent.mkdir()
        yield temporary
        for file in filter(Path.is_file, [temporary, *temporary.rglob("*")]):
            with file.open("r+b") as written:
                os.fsync(written.fileno())
        if not (temporary.is_dir() and path.exists()):
            temporary.replace(path)
            return
        path.replace(folder / "old")  # A folder cannot replace another in one step.
        try:
            temporary.replace(path)
        except BaseException:
            (folder / "old").replace(path)
            raise


@contextmanager
def workspace(path: Path) -> Iterator[Path]:
    """A hidden folder beside `path`. Those that killed writers of the same path left are removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(path.parent, glob.escape(path.name))
    folder = path.with_name(f"{PARTIAL}{secrets.token_hex(4)}-{path.name}")
    folder.mkdir()
    lock = filelock.FileLock(folder / "lock", timeout=0)
    try:
        with suppress(NotImplementedError, OSError):  # Some network disks have no locks.
            lock.acquire()
            (folder / _marker()).touch()
        yield folder
    finally:
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(folder: Path, pattern: str = "*") -> None:
    """The system frees a lock however its holder dies, so a workspace that can be locked has no writer."""
    for marker in folder.glob(f"{PARTIAL}{'?' * 8}-{pattern}/{_marker()}"):
        with suppress(NotImplementedError, OSError):
            with filelock.FileLock(marker.with_name("lock"), timeout=0):
                marker.unlink()
            shutil.rmtree(marker.parent, ignore_errors=True)


def _marker() -> str:
    """It names the machine, since on some shared disks a lock holds only on the one that took it."""
    return f"locked-on-{socket.gethostname().encode().hex()[:200]}"


def write_texts(texts: Mapping[Path, str]) -> None:
    """No file is replaced until all are written, and then they are in the order given."""
    with ExitStack() as stack:
        for path, text in reversed(list(texts.items())):
            try:
                stack.enter_context(replacing(path)).write_text(text, encoding="utf-8", newline="\n")
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from error
