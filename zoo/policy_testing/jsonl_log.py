"""An append-only JSON Lines file. An interruption loses at most the line being written."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lzero_ext.errors import UserError
from lzero_ext.utils.serialization import require_no_link, wrap_write_errors, write_atomic

FORMAT_VERSION = 1
Record = dict[str, Any]


class JsonlLog:
    """The first line holds the format version and the settings that produced the records."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def settings(self) -> Record:
        header = next(self._read_lines(), {})
        if header.get("format_version") != FORMAT_VERSION or not isinstance(header.get("settings"), dict):
            raise UserError(f"cannot load {self.path}: this release reads campaigns of format {FORMAT_VERSION}")
        return header["settings"]

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        """Raise `UserError` if the log exists and has other settings."""
        stored = self.settings if self.path.exists() else settings
        changes = [
            f"{key} was {stored.get(key)} and is now {now}" for key, now in settings.items() if stored.get(key) != now
        ]
        if changes:
            raise UserError(f"cannot resume {self.path}: {'; '.join(changes)}. For a new campaign, name another --out")

    def open(self, settings: Mapping[str, Any]) -> None:
        require_no_link(self.path)
        if not self.path.exists():
            write_atomic(
                self.path, json.dumps({"format_version": FORMAT_VERSION, "settings": settings}).encode() + b"\n"
            )
        with wrap_write_errors(self.path), self.path.open("rb+") as file:
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))

    def read_records(self) -> Iterator[Record]:
        lines = self._read_lines()
        next(lines, None)
        return lines

    def append(self, record: Mapping[str, Any]) -> None:
        with wrap_write_errors(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record, separators=(",", ":"), default=lambda array: array.tolist()) + "\n")

    def _read_lines(self) -> Iterator[Record]:
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                yield from (dict(json.loads(line)) for line in file if line.strip() and line.endswith("\n"))
        except (OSError, ValueError, TypeError) as error:
            raise UserError(f"cannot load {self.path}: {getattr(error, 'strerror', error)}") from None
