"""An output in an object store. It is written on this machine first, so that a run can resume."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
from pyarrow import fs

from engine.io.locate import open_address
from engine.io.records import record_path
from export.atomic import remove
from export.errors import UsageError
from export.identity import digest
from export.store import cache_root

S3_COPY_BYTES = 5 << 30  # S3 copies no larger object in one request


class RemoteOutput:
    def __init__(self, uri: str) -> None:
        self._filesystem, self.key = open_address(uri)
        self.name = f"{uri.partition(':')[0]}://{self.key}"  # without credentials
        self.local = cache_root() / "uploads" / digest(uri).hex()[:16] / self.key.rpartition("/")[2]

    @contextmanager
    def staging(self, overwrite: bool) -> Iterator[Path]:
        """The path at which to write the whole file. A store that cannot be written is refused first."""
        with self._reporting(), self._hidden() as key:
            if (found := self._filesystem.get_file_info(self.key).type) == fs.FileType.Directory:
                raise UsageError(f"{self.name} is a folder. Name a file.")
            if found == fs.FileType.File and not overwrite:
                raise UsageError(f"{self.name} exists. Add --overwrite to replace it, or name another output with -o.")
            self._filesystem.open_output_stream(key).close()
        self.local.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield self.local
        finally:
            with suppress(OSError):  # it stays while it holds saved progress
                self.local.parent.rmdir()

    def upload(self) -> None:
        """Arrow completes an upload that is cut short, so that goes to a hidden name."""
        record = record_path(self.local)
        try:
            with self._reporting():
                for path in filter(Path.exists, [record, self.local]):
                    self._put(path, self._sibling(path.name))
        finally:
            remove(record, self.local)

    def _put(self, path: Path, key: str) -> None:
        copy = partial(
            fs.copy_files, str(path), source_filesystem=fs.LocalFileSystem(), destination_filesystem=self._filesystem
        )
        if self._filesystem.type_name == "s3" and path.stat().st_size > S3_COPY_BYTES:
            copy(key)
            return
        with self._hidden() as hidden:
            copy(hidden)
            self._filesystem.move(hidden, key)

    def _sibling(self, name: str) -> str:
        return f"{self.key.rpartition('/')[0]}/{name}"

    @contextmanager
    def _hidden(self) -> Iterator[str]:
        key = self._sibling(f".{self.local.name}.{uuid4().hex}.partial")
        try:
            yield key
        finally:
            with suppress(OSError):
                self._filesystem.delete_file(key)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise UsageError(f"Cannot write {self.name}: {error}") from error
