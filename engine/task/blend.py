"""A blend: what is added to each label's logit, as a linear function of the text's embedding. And its file."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from export.errors import UsageError
from export.identity import checksum

FORMAT = 1
SUFFIX = ".blend.safetensors"


@dataclass(frozen=True, eq=False)
class Blend:
    centre: np.ndarray  # [width]: the corpus's mean embedding
    weights: np.ndarray  # [width, labels]
    bias: np.ndarray  # [labels]
    fit: dict[str, Any]  # hashes of the model and the labels that it belongs to, and its embedding model
    task_file: str = "TASK.yaml"  # for messages

    def shifts(self, embeddings: np.ndarray) -> np.ndarray:
        """[texts, width] -> [texts, labels]"""
        return unit(embeddings - self.centre) @ self.weights + self.bias

    @cached_property
    def checksum(self) -> str:
        return checksum([json.dumps(self.fit).encode(), *self._arrays().values()])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blend) and self.checksum == other.checksum

    def __hash__(self) -> int:
        return hash(self.checksum)

    def to_bytes(self) -> bytes:
        about = json.dumps({"format": FORMAT, "checksum": self.checksum, "fit": self.fit})
        return save(self._arrays() | {"about": np.frombuffer(about.encode(), np.uint8)})

    @classmethod
    def load(cls, path: Path, task_file: Path) -> "Blend":
        advice = "Copy it along with the task file, or remove the line `blend:` and run engine tune again."
        try:
            arrays = load(path.read_bytes())
            about = json.loads(arrays.pop("about").tobytes())
            if about["format"] != FORMAT:
                raise UsageError(
                    f"{path} has format {about['format']}; this version reads {FORMAT}. Upgrade nli-engine."
                )
            blend = cls(**arrays, fit=about["fit"], task_file=str(task_file))
        except OSError as error:
            raise UsageError(f"Cannot read the blend {path}: {error.strerror}. {advice}") from error
        except (SafetensorError, json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
            raise UsageError(f"{path} is damaged, or is not a blend. {advice}") from error
        if blend.checksum != about.get("checksum"):
            raise UsageError(f"{path} is damaged: its checksum has changed. {advice}")
        return blend

    def refusal(self, change: str) -> UsageError:
        data = "LABELLED " * bool(self.fit["labelled_rows"])
        return UsageError(
            f"The task's blend was fitted {change}. Fit it again, with the --model that you mean to use: "
            f"engine tune {data}--unlabelled CORPUS --task {self.task_file} -o NEW.yaml"
        )

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: np.ascontiguousarray(getattr(self, name), np.float32) for name in ("centre", "weights", "bias")}


def blend_path(task_file: Path) -> Path:
    return task_file.with_name(task_file.stem + SUFFIX)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Each row, at length 1."""
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
