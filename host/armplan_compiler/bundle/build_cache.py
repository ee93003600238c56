"""A folder of built files that processes share, kept within a size by dropping the least recently used."""

import fcntl
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError

LIMIT_BYTES = 1_000_000_000


@dataclass(frozen=True)
class BuildCache:
    folder: Path
    limit_bytes: int = LIMIT_BYTES

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Nothing is dropped while anyone is inside this block. The last to leave prunes the folder."""
        with self._writing():
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = self.folder.with_suffix(".lock").open("a+")
            fcntl.flock(lock, fcntl.LOCK_SH)
        with lock:
            yield
            with self._writing(), suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._prune()

    def product(self, name: str, make: Callable[[Path], Path]) -> Path:
        """Returns the cached file. If it is missing, `make` builds it in an empty folder, and it is renamed in."""
        path = self.folder / name
        with self._writing():
            if not path.exists():
                with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                    make(Path(scratch)).replace(path)
            path.touch()
        return path

    def _prune(self) -> None:
        kept_bytes = 0
        stats = {path: path.stat() for path in self.folder.iterdir()}
        for path in sorted(stats, key=lambda path: -stats[path].st_mtime_ns):
            if path.is_dir():  # A compile that was killed left it behind.
                shutil.rmtree(path)
            elif (kept_bytes := kept_bytes + stats[path].st_size) > self.limit_bytes:
                path.unlink()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(
                f"cannot build in the cache {self.folder}: {error.strerror}. "
                "Make room there, or set XDG_CACHE_HOME to a folder that you can write to."
            ) from None
