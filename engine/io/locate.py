"""Turns a path, folder, glob or URI into the files to read."""

import glob
import logging
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from engine.io.records import METADATA_KEY
from engine.settings import Format
from export.errors import UsageError

log = logging.getLogger(__name__)

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
FORMATS: dict[str, Format] = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "arrow"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **{".csv": "csv", ".tsv": "tsv", ".txt": "txt", ".xlsx": "xlsx"},
}


@dataclass(frozen=True)
class Found:
    filesystem: fs.FileSystem
    format: Format
    partitions: dict[str, dict[str, str | None]]  # for each file, the key=value folders above it


def is_uri(name: str | Path) -> bool:
    return "://" in str(name)


def split_name(name: str) -> tuple[str, Format | None]:
    """A file's stem and format, looking through a compression suffix."""
    path = PurePosixPath(name)
    path = path.with_suffix("") if path.suffix in COMPRESSIONS else path
    return path.stem, FORMATS.get(path.suffix.lower())


def locate(name: str, format: Format | None, output: Path | None) -> Found:
    try:
        filesystem, path = (
            fs.FileSystem.from_uri(name)
            if is_uri(name)
            else (fs.LocalFileSystem(), Path(name).expanduser().absolute().as_posix())
        )
    except pa.ArrowException as error:  # its message would repeat a password
        raise UsageError(
            f"The {name.partition(':')[0]}:// address is not valid. Supported: s3, gs, abfs, hdfs and file."
        ) from error
    shown, kind = path if is_uri(name) else name, filesystem.get_file_info(path).type
    if kind == fs.FileType.File:
        return Found(filesystem, _one_format(shown, [path], format), {path: {}})
    base, paths = (path, _walk(filesystem, path)) if kind == fs.FileType.Directory else _expand(filesystem, path)
    folders = {path: PurePosixPath(path).relative_to(base).parts for path in sorted(paths, key=_natural)}
    paths = [path for path, parts in folders.items() if not any(re.match(r"\.|~\$|_[^=]*$", part) for part in parts)]
    if output:
        paths = [
            path
            for path in paths
            if not Path(path).is_relative_to(output.absolute()) or Path(base).is_relative_to(output.absolute())
        ]
    if not paths:
        raise UsageError(f"{shown} does not exist, or holds no files.")
    format = _one_format(shown, paths, format)
    chosen = [path for path in paths if split_name(path)[1] == format] or paths
    if others := [path for path in paths if split_name(path)[1] not in (format, None) and chosen is not paths]:
        log.warning(
            "Reading the %s files in %s; leaving out %d of other kinds, such as %s.",
            format,
            shown,
            len(others),
            others[0],
        )
    chosen = [path for path in chosen if not _is_ours(filesystem, path, format)] or chosen
    return Found(filesystem, format, {path: _partitions(folders[path][:-1]) for path in chosen})


def _walk(filesystem: fs.FileSystem, folder: str) -> list[str]:
    return [item.path for item in filesystem.get_file_info(fs.FileSelector(folder, True, True)) if item.is_file]


def _expand(filesystem: fs.FileSystem, pattern: str) -> tuple[str, list[str]]:
    """The folder above the first wildcard, and the files that match or lie in folders that do."""
    base = re.split(r"[*?\[]", pattern)[0].rpartition("/")[0] or "/"
    if not re.search(r"[*?\[]", pattern):
        return base, []
    if not isinstance(filesystem, fs.LocalFileSystem):
        paths = [path for path in _walk(filesystem, base) if "**" in pattern or path.count("/") == pattern.count("/")]
        return base, [path for path in paths if fnmatchcase(path, pattern.replace("**/", "*"))]
    matches = [Path(match) for match in glob.glob(pattern, recursive=True)]  # noqa: PTH207
    return base, list(
        {
            path
            for match in matches
            for path in (_walk(filesystem, match.as_posix()) if match.is_dir() else [match.as_posix()])
        }
    )


def _one_format(shown: str, paths: list[str], given: Format | None) -> Format:
    found = {format for path in paths if (format := split_name(path)[1])}
    if given or "parquet" in found:
        return given or "parquet"
    if len(found) != 1:
        problem = (
            f"{shown} holds {' and '.join(sorted(found))} files"
            if found
            else f"The name {shown} does not tell its format"
        )
        raise UsageError(f"{problem}. Name the one to read with --format: {', '.join(sorted(set(FORMATS.values())))}.")
    return found.pop()


def _is_ours(filesystem: fs.FileSystem, path: str, format: Format) -> bool:
    if ".classified." in PurePosixPath(path).name:
        return True
    try:
        return format == "parquet" and METADATA_KEY in (pq.read_schema(path, filesystem=filesystem).metadata or {})
    except (pa.ArrowException, OSError):
        return False  # the reader will name what is wrong with it


def _partitions(folders: tuple[str, ...]) -> dict[str, str | None]:
    pairs = [folder.split("=", 1) for folder in folders if "=" in folder]
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def _natural(path: str) -> list[str | int]:
    """Sorts part-2 before part-10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]+)", path))]
