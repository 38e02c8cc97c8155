"""Turns a path, folder, glob or URI into the files to read."""

import glob
import json
import logging
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from engine.io.readers.plain import FILE
from engine.io.records import METADATA_KEY
from engine.settings import Format
from export.errors import UsageError

log = logging.getLogger(__name__)

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
FORMATS: dict[str, Format] = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "arrow"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **{".csv": "csv", ".tsv": "tsv", ".txt": "txt", ".xlsx": "xlsx", ".dta": "dta"},
    **dict.fromkeys([".sav", ".zsav"], "sav"),
}


@dataclass(frozen=True)
class Found:
    filesystem: fs.FileSystem
    format: Format
    partitions: dict[str, dict[str, str | None]]  # for each file, the columns that its path gives


def is_uri(name: str | Path) -> bool:
    return "://" in str(name)


def split_name(name: str) -> tuple[str, Format | None]:
    """A file's stem and format, looking through a compression suffix."""
    path = PurePosixPath(name)
    path = path.with_suffix("") if path.suffix in COMPRESSIONS else path
    return path.stem, FORMATS.get(path.suffix.lower())


def open_address(name: str) -> tuple[fs.FileSystem, str]:
    if not is_uri(name):
        return fs.LocalFileSystem(), Path(name).expanduser().absolute().as_posix()
    try:
        return fs.FileSystem.from_uri(name)
    except pa.ArrowException as error:  # its message would repeat a password
        raise UsageError(
            f"The {name.partition(':')[0]}:// address is not valid. Supported: s3, gs, abfs, hdfs and file."
        ) from error


def locate(name: str, format: Format | None, output: Path | None) -> Found:
    filesystem, path = open_address(name)
    shown, kind = path if is_uri(name) else name, filesystem.get_file_info(path).type
    if kind == fs.FileType.File:
        own = {FILE: PurePosixPath(path).name} if format == "documents" else {}
        return Found(filesystem, _one_format(shown, [path], format), {path: {**own}})
    base, paths = (path, _listed(filesystem, path)) if kind == fs.FileType.Directory else _expand(filesystem, path)
    folders = {path: PurePosixPath(path).relative_to(base).parts for path in sorted(paths, key=natural_order)}
    paths = [path for path, parts in folders.items() if not any(re.match(r"\.|~\$|_[^=]*$", part) for part in parts)]
    if output and not Path("/", base).is_relative_to(output.absolute()):
        paths = [path for path in paths if not Path("/", path).is_relative_to(output.absolute())]
    if not paths:
        raise UsageError(f"{shown} does not exist, or holds no files.")
    format = _one_format(shown, paths, format)
    is_plain = format in ("txt", "documents")

    def columns(parts: tuple[str, ...]) -> dict[str, str | None]:
        return _partitions(parts[:-1]) | ({FILE: "/".join(parts)} if is_plain else {})

    return Found(
        filesystem, format, {path: columns(folders[path]) for path in _of_format(filesystem, shown, paths, format)}
    )


def _of_format(filesystem: fs.FileSystem, shown: str, paths: list[str], format: Format) -> list[str]:
    wanted = "txt" if format == "documents" else format
    chosen = [path for path in paths if split_name(path)[1] == wanted] or paths
    unremarked = (wanted,) if format == "documents" else (wanted, None)  # any file could be a document
    if others := [path for path in paths if split_name(path)[1] not in unremarked and chosen is not paths]:
        log.warning(
            f"Reading the {wanted} files in {shown}; leaving out {len(others)} of other kinds, such as {others[0]}."
        )
    return [path for path in chosen if not _is_ours(filesystem, path, format)] or chosen


def _listed(filesystem: fs.FileSystem, folder: str) -> list[str]:
    """A data set that Hugging Face saved lists its own files. Caches lie among them."""
    folder, paths = folder.rstrip("/"), _walk(filesystem, folder)
    if f"{folder}/dataset_dict.json" in paths:
        splits = sorted({PurePosixPath(path).parent.name for path in paths if path.endswith("/state.json")})
        raise UsageError(f"{folder} holds the splits {', '.join(splits)}. Name the folder of one.")
    if not {f"{folder}/state.json", f"{folder}/dataset_info.json"} <= set(paths):
        return paths
    try:
        with filesystem.open_input_stream(f"{folder}/state.json") as state:
            return [f"{folder}/{item['filename']}" for item in json.load(state)["_data_files"]]
    except (ValueError, KeyError) as error:
        raise UsageError(f"{folder}/state.json is damaged. Save the data set again.") from error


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


def natural_order(path: str) -> list[str | int]:
    """Sorts part-2 before part-10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]+)", path))]
