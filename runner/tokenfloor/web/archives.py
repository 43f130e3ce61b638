"""Caches each archive's manifest and summary, for pages that ask about them every second."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from tokenfloor.archive import HEAD_FILE, Archive, archive_folders
from tokenfloor.core.errors import InputError

log = logging.getLogger(__name__)

T = TypeVar("T")
Version = tuple[Path, int]  # an archive's folder, and when it was last written


class ArchiveCache(Generic[T]):
    """What `keep` makes of each archive. An archive is read again only when it has been written again."""

    def __init__(self, keep: Callable[[Archive], T], fresh_seconds: float) -> None:
        self._keep, self._fresh_seconds = keep, fresh_seconds
        self._read: dict[Version, T | None] = {}
        self._listed_at, self._lock = float("-inf"), asyncio.Lock()

    async def read(self) -> dict[Version, T]:
        async with self._lock:
            if time.monotonic() - self._listed_at > self._fresh_seconds:
                self._read, self._listed_at = await asyncio.to_thread(self._list), time.monotonic()
        return {version: kept for version, kept in self._read.items() if kept is not None}

    def _list(self) -> dict[Version, T | None]:
        versions = []
        for folder in archive_folders():
            with suppress(OSError):
                versions.append((folder, (folder / HEAD_FILE).stat().st_mtime_ns))
        return {each: self._read[each] if each in self._read else self._open(each[0]) for each in versions}

    def _open(self, folder: Path) -> T | None:
        try:
            return self._keep(Archive(folder))
        except InputError as error:
            log.warning("%s", error)
            return None
