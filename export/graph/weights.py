"""Reads a checkpoint's safetensors one tensor at a time, without torch."""

import json
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from export.errors import UsageError

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
ENCODER_PREFIXES = ("deberta.", "bert.", "roberta.", "distilbert.")


def weight_files(folder: Path) -> list[Path]:
    if (folder / SINGLE_FILE).exists():
        return [folder / SINGLE_FILE]
    if (folder / INDEX_FILE).exists():
        return [
            folder / name for name in sorted(set(json.loads((folder / INDEX_FILE).read_bytes())["weight_map"].values()))
        ]
    return []


class Weights:
    """Tensors by name, spelt the same whether or not the checkpoint has a head."""

    def __init__(self, folder: Path) -> None:
        import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16; too slow to import for every run)

        self._folder = folder
        self._places: dict[str, tuple[Path, str]] = {}
        for path in weight_files(folder):
            try:
                with safe_open(path, "np") as file:
                    self._places |= {_plain_name(key): (path, key) for key in file.keys()}  # noqa: SIM118
            except (SafetensorError, OSError) as error:
                raise UsageError(f"{path} is damaged ({error}). Delete it and download it again.") from error

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> np.ndarray:
        return self.stored(name).astype(np.float32, copy=False)

    def stored(self, name: str) -> np.ndarray:
        """The tensor in the checkpoint's own type."""
        if name not in self:
            raise UsageError(
                f"The checkpoint in {self._folder} has no tensor {name}: its weights do not fit its config.json."
            )
        path, key = self._places[name]
        # Opened for each tensor, because an open file keeps all that was read in memory.
        with safe_open(path, "np") as file:
            tensor: np.ndarray = file.get_tensor(key)
        return tensor

    def affine(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A layer's weight, [inputs, outputs] if it is a matrix, and its bias."""
        return self[f"{name}.weight"].T, self[f"{name}.bias"]


def _plain_name(key: str) -> str:
    if key.startswith(ENCODER_PREFIXES):
        key = key.partition(".")[2]
    return key.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
