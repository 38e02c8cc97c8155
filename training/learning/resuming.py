"""Where a training run stands, and the file from which it resumes."""

import json
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from export.atomic import replacing
from export.identity import checksum

FORMAT = "2"  # 1 is the same without the checksum


class State:
    def __init__(self, weights: dict[str, Any], optimizer: Any, scaler: Any, path: Path | None) -> None:
        self._weights, self._optimizer, self._scaler, self._path = weights, optimizer, scaler, path
        self._best: dict[str, Tensor] = {}
        self.step, self.loss, self.history = 0, 0.0, list[dict[str, float]]()
        if path and path.exists():
            self._load(path)

    def end_epoch(self, score: float | None, rows: int) -> None:
        """`rows` gave the validation score."""
        validated = {} if score is None else {"validation": score, "margin": 0.5 / rows**0.5}
        self.history.append({"loss": self.loss} | validated)
        self.loss = 0.0
        if score is not None and best_epoch(self.history) == len(self.history):
            self._best = {name: weight.detach().to("cpu", copy=True) for name, weight in self._weights.items()}

    def restore_best(self) -> None:
        self._assign(self._best)

    def save(self) -> None:
        if not self._path:
            return
        tensors = {f"weight/{name}": weight.detach() for name, weight in self._weights.items()}
        tensors |= {f"best/{name}": weight for name, weight in self._best.items()}
        for index, moments in self._optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": tensor for name, tensor in moments.items()}
        fields = {"step": self.step, "loss": self.loss, "history": self.history, "scaler": self._scaler.state_dict()}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        state = json.dumps(fields)
        try:
            with replacing(self._path, self._path.with_suffix(".partial")) as partial:
                save_file(tensors, partial, {"format": FORMAT, "state": state, "checksum": _checksum(state, tensors)})
        except SafetensorError as error:
            raise OSError(f"Cannot save progress to {self._path}: {error}") from error

    def _load(self, path: Path) -> None:
        """A damaged file, or one of another format, only means starting afresh."""
        groups: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(path, "pt") as file:
                stored = file.metadata() or {}
                tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        except SafetensorError:
            return
        whole = {"format": FORMAT, "checksum": _checksum(stored.get("state", ""), tensors)}
        if stored.get("format") != "1" and not whole.items() <= stored.items():
            return
        fields = json.loads(stored["state"])
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor
        self._assign(groups.pop("weight"))
        self._best = groups.pop("best", {})
        moments = {int(index): tensors for index, tensors in groups.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        if fields["scaler"]:
            self._scaler.load_state_dict(fields["scaler"])
        self.step, self.loss, self.history = fields["step"], fields["loss"], fields["history"]

    def _assign(self, values: dict[str, Tensor]) -> None:
        with torch.no_grad():
            for name, value in values.items():
                self._weights[name].copy_(value)


def _checksum(state: str, tensors: dict[str, Tensor]) -> str:
    pieces = (piece for name in sorted(tensors) for piece in (name.encode(), tensors[name].cpu().numpy().tobytes()))
    return checksum(chain([state.encode()], pieces))


def best_epoch(history: list[dict[str, float]]) -> int:
    """Counted from 1: the last that comes within the margin, a share's largest standard error, of the highest score.

    On a few dozen rows an early, half-trained epoch often leads by luck.
    """
    top = max(epoch.get("validation", 0) for epoch in history)
    return max(
        number for number, epoch in enumerate(history, 1) if epoch.get("validation", 0) + epoch.get("margin", 0) >= top
    )
