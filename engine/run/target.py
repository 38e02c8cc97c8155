"""Where a result goes."""

from pathlib import Path
from urllib.parse import urlsplit

from engine.io import STANDARD_STREAM, RemoteOutput, is_uri, open_address, split_name, writer_for
from engine.settings import FileOptions
from export.errors import UsageError


def find_target(input: str | Path, output: str | Path | None, options: FileOptions) -> Path | RemoteOutput | None:
    """The output file or folder; None for standard output."""
    in_parts, name = options.shard or options.ray, str(output or _default_output(str(input), options))
    name = open_address(name)[1] if name.startswith("file://") else name
    if in_parts and (is_uri(name) or name == STANDARD_STREAM):
        raise UsageError("With --shard or --ray the output must be a local folder. Write it here, then copy it.")
    if name == STANDARD_STREAM:
        return None
    target = RemoteOutput(name) if is_uri(name) else Path(name).expanduser()
    path = target if isinstance(target, Path) else target.local
    format = split_name(path.name)[1]
    if in_parts and format not in (None, "parquet"):
        raise UsageError(f"--shard and --ray write a folder of Parquet parts, and {path} names a {format} file.")
    if not in_parts:
        writer_for(path)
    if options.summary and options.summary.resolve() == path.resolve():
        raise UsageError(f"--summary and the output are both {path}. Give the summary a path of its own.")
    return target


def _default_output(input: str, options: FileOptions) -> str | Path:
    address = urlsplit(input) if is_uri(input) else None
    path = Path(address.path) if address else Path(input).expanduser()
    is_many = not split_name(path.name)[1] if address else path.is_dir()
    if input == STANDARD_STREAM or is_many or (set("*?[") & set(str(path)) and not path.exists()):
        raise UsageError("Only a single file has a default output. Name the output with -o.")
    if options.limit:
        raise UsageError("Part of an input has no default output. Name one.")
    if not address and not path.exists():
        raise UsageError(f"{input} does not exist.")
    output = path.with_name(f"{split_name(path.name)[0]}.classified.parquet")
    return input.replace(address.path, output.as_posix(), 1) if address else output
