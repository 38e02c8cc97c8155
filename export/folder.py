"""The model folder: a graph, its tokenizer and a manifest. It needs nothing else to run."""

import hashlib
import json
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from export.errors import UsageError
from export.graph.architectures import describe
from export.graph.weights import weight_files
from export.identity import digest, file_checksum, file_version

FORMAT = 2
# Raise it when a change to the graph or to int8 changes a score. Cached models are then converted again.
CONVERTER = 1
MANIFEST = "engine-model.json"
GRAPH = "model.onnx"
GRAPH_WEIGHTS = "model.onnx.data"
TOKENIZER = "tokenizer.json"
TASK = "task.yaml"
EMBEDDER = "embedder"
INT8 = "int8"  # a distilled model's graph for CPUs
RECORD = "training.json"
CARD = "README.md"
OTHER_TOKENIZERS = ["*.model", "*.spm", "vocab.*", "merges.txt", "added_tokens.json", "special_tokens_map.json"]
OWN_FILES = [MANIFEST, f"{GRAPH}*", "tokenizer*.json", TASK, "task.blend.safetensors", EMBEDDER, INT8]
TRAINED_FILES = [RECORD, CARD, "config.json", "model*.safetensors*", *OTHER_TOKENIZERS]
TRAINING = "nli_engine"  # the key in a checkpoint's config.json under which training leaves fields of the manifest

TRAINED_FIELDS = ("layout", "prefix", "head", "trained_on", "entailment_label", "contradiction_label")

Precision = Literal["fp32", "fp16", "int8"]


@dataclass(frozen=True)
class Manifest:
    source: str
    revision: str | None
    family: str
    outputs: list[str]  # the classes' names; empty for an embedding model
    max_tokens: int
    vocabulary: int
    pad_id: int
    token_types: bool  # whether the model tells premise from hypothesis by token type
    width: int
    layers: int
    precision: Precision = "fp32"
    own_graph: bool = False  # False: the graph takes transformers' inputs, and runs pairs only
    shared_layout: bool = False
    entailment_label: str | None = None
    contradiction_label: str | None = None
    layout: Literal["pair", "shared"] = "pair"  # that it was trained for
    prefix: list[int] | None = None  # the hypotheses' first tokens, if training put them in the trunk
    head: Literal["single", "multi"] | None = None  # a fixed head: the outputs are a task's labels
    trained_on: str = ""  # hashes of the labelled texts
    check: dict[str, Any] | None = None  # fp16 and int8: the measured error against fp32
    converter: int = 1  # the CONVERTER that made it
    origin: str = ""  # the checkpoint's identity, which is the same in every precision
    fingerprint: str = ""  # of the checkpoint and of how it was converted, so the same on any machine
    former_fingerprint: str = ""  # format 1's, of the converted files. Work stored in format 1 is found under it.
    files: dict[str, int] = field(default_factory=dict)  # name: bytes
    checksums: dict[str, str] = field(default_factory=dict)  # format 1 has none

    def derived(self, source: str, *how: Any, **changes: Any) -> "Manifest":
        """For a model that this converter makes from `source`: a checkpoint's identity, or a fingerprint."""
        fingerprint = digest(source, CONVERTER, how, changes).hex()[:32]
        return replace(self, converter=CONVERTER, fingerprint=fingerprint, former_fingerprint="", **changes)

    @property
    def reads_pairs(self) -> bool:
        """False for an embedding model and for a fixed head, which read the premise alone."""
        return bool(self.outputs) and not self.head


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    manifest: Manifest

    @property
    def graph(self) -> Path:
        return self.path / next((name for name in self.manifest.files if name.endswith(".onnx")), GRAPH)

    @property
    def tokenizer(self) -> Path:
        return self.path / TOKENIZER

    def copy_to(self, target: Path) -> "ModelFolder":
        target.mkdir(exist_ok=True)
        for name in self.manifest.files:
            (target / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(self.path / name, target / name)
        return ModelFolder(target, self.manifest)

    def seal(self) -> "ModelFolder":
        """Write the manifest, with the size and checksum of each file."""
        files = {path.relative_to(self.path).as_posix(): path for path in _model_files(self.path, self.graph)}
        manifest = replace(
            self.manifest,
            former_fingerprint=self.manifest.former_fingerprint or _fingerprint(list(files.values())),
            files={name: path.stat().st_size for name, path in files.items()},
            checksums={name: file_checksum(path) for name, path in files.items()},
        )
        text = json.dumps({"format": FORMAT, **asdict(manifest)}, indent=2)
        (self.path / MANIFEST).write_text(text + "\n", encoding="utf-8")
        return ModelFolder(self.path, manifest)


def is_runnable(path: Path) -> bool:
    """Whether `path` is one of our folders or one that Optimum exported, rather than a checkpoint."""
    if (path / MANIFEST).exists():
        return True
    has_weights = any(path.glob("model*.safetensors")) or (
        any(path.glob("pytorch_model*")) and not (path / GRAPH).exists()
    )
    return bool(_graphs(path)) and not has_weights


def has_checkpoint(path: Path) -> bool:
    """Whether a model folder also holds the weights that it was made from, as a trained one does."""
    return (path / "config.json").exists() and bool(weight_files(path))


def users_files(path: Path) -> list[Path]:
    """What the user keeps in a model folder, beside all that we wrote."""
    ours = OWN_FILES + TRAINED_FILES * has_checkpoint(path)
    with suppress(UsageError):  # a graph from Optimum keeps its own name
        ours += [Path(name).parts[0] for name in stored_manifest(path).files]
    return [item for item in path.glob("*") if not any(map(item.match, ours))]


def open_folder(path: Path) -> ModelFolder:
    """Refuses one whose files are not as they were written."""
    if not (path / MANIFEST).exists():
        return _open_optimum(path)
    manifest, advice = stored_manifest(path), "Copy or export the model folder again."
    for name, size in manifest.files.items():
        if not (path / name).exists() or (path / name).stat().st_size != size:
            raise UsageError(f"{path / name} is missing or incomplete. {advice}")
        if manifest.checksums and file_checksum(path / name) != manifest.checksums.get(name):
            raise UsageError(f"{path / name} is damaged: its checksum has changed. {advice}")
    if not manifest.checksums and _fingerprint([path / name for name in manifest.files]) != manifest.fingerprint:
        raise UsageError(f"{path} is damaged: the checksum of its files has changed. {advice}")
    return ModelFolder(path, manifest)


def stored_manifest(path: Path) -> Manifest:
    fields = read_json(path / MANIFEST)
    if (found := fields.pop("format", None)) not in (1, FORMAT):
        raise UsageError(
            f"{path} is a model folder of format {found}; this version reads {FORMAT}. Upgrade nli-engine."
        )
    try:
        for name in ("origin", "former_fingerprint"):  # format 1 has one fingerprint for all three purposes
            fields.setdefault(name, fields.get("fingerprint"))
        return Manifest(**fields)
    except TypeError as error:
        raise UsageError(f"{path / MANIFEST} is damaged ({error}). Copy or export the model folder again.") from error


def read_manifest(checkpoint: Path, source: str, revision: str | None) -> Manifest:
    """What transformers' own files say about a model."""
    config = read_json(checkpoint / "config.json")
    has_settings = (checkpoint / "tokenizer_config.json").exists()
    tokenizer = read_json(checkpoint / "tokenizer_config.json") if has_settings else {}
    known = describe(config)
    positions = known.max_positions if known else config.get("max_position_embeddings", 512)
    names = config.get("id2label") or {str(index): f"LABEL_{index}" for index in range(config.get("num_labels", 2))}
    return Manifest(
        source=source,
        revision=revision,
        family=config.get("model_type", "unknown"),
        outputs=[str(names[index]) for index in sorted(names, key=int)],
        max_tokens=int(min(positions, tokenizer.get("model_max_length") or positions)),
        vocabulary=config.get("vocab_size", 0),
        pad_id=config.get("pad_token_id") or 0,
        token_types="token_type_ids" in tokenizer.get("model_input_names", ["token_type_ids"]),
        width=known.width if known else config.get("hidden_size") or config.get("d_model", 768),
        layers=known.layers if known else config.get("num_hidden_layers", 12) + config.get("decoder_layers", 0),
        **{key: value for key, value in config.get(TRAINING, {}).items() if key in TRAINED_FIELDS},
    )


def require_head(checkpoint: Path, source: str) -> None:
    built_as = read_json(checkpoint / "config.json").get("architectures") or []
    if built_as and not any(name.endswith("ForSequenceClassification") for name in built_as):
        raise no_head(source, f"it is a {built_as[0]}")


def no_head(source: str, evidence: str) -> UsageError:
    return UsageError(f"{source} has no classification head ({evidence}). Choose a model trained on NLI with --model.")


def read_json(path: Path) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot read {path} ({error}). --model must name a whole checkpoint or model folder."
        ) from error
    return fields


def _open_optimum(path: Path) -> ModelFolder:
    require_head(path, str(path))
    if not (path / TOKENIZER).exists():
        raise UsageError(f"{path} has no {TOKENIZER}. Save the model's fast tokenizer into that folder.")
    if len(graphs := _graphs(path)) > 1:
        listed = ", ".join(graph.relative_to(path).as_posix() for graph in graphs)
        raise UsageError(f"{path} holds several graphs: {listed}. Keep one of them, or copy one to {path / GRAPH}.")
    files = _model_files(path, graphs[0])
    sizes = {file.relative_to(path).as_posix(): file.stat().st_size for file in files}
    manifest = read_manifest(path, path.resolve().name, None)
    names: dict[str, Any] = dict.fromkeys(["origin", "fingerprint", "former_fingerprint"], _fingerprint(files))
    return ModelFolder(path, replace(manifest, files=sizes, **names))


def _graphs(path: Path) -> list[Path]:
    """Where Optimum puts them."""
    return [path / GRAPH] if (path / GRAPH).exists() else sorted([*path.glob("*.onnx"), *path.glob("onnx/*.onnx")])


def _model_files(path: Path, graph: Path) -> list[Path]:
    weights = (
        () if graph == path / GRAPH else graph.parent.glob("*.onnx?data")
    )  # a renamed graph still reads the old name
    return sorted({*graph.parent.glob(f"{graph.name}*"), *weights, path / TOKENIZER})


def _fingerprint(files: list[Path]) -> str:
    return _sha256(tuple((path, file_version(path)) for path in files))


@lru_cache(maxsize=16)
def _sha256(versions: tuple[tuple[Path, object], ...]) -> str:
    state = hashlib.sha256()
    for path, _ in versions:
        with path.open("rb") as file:
            state.update(hashlib.file_digest(file, "sha256").digest())
    return state.hexdigest()[:32]
