"""The stored plan: rows as every stage scored them. The cascade for any agreement level follows from it."""

import io
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from export.identity import checksum

FORMAT = 2  # 1 has exact rows only, from one input
MAX_ROWS = 2000  # the fit's time grows with the cube of its rows
MAX_PAIRS = 100_000
ROW_FIELDS = ("keys", "lengths", "exact", "embeddings", "shared", "shifts", "drafted")


@dataclass(frozen=True)
class Plan:
    keys: np.ndarray  # [rows, 16] of bytes: hashes of the premises
    lengths: np.ndarray  # [rows], in tokens
    exact: np.ndarray  # [rows, labels] of LOGITS
    embeddings: np.ndarray  # [rows, width]; no columns without an embedding model
    hypotheses: np.ndarray  # [labels, width]
    shared: np.ndarray  # [rows, labels]; no columns without the shared layout
    int8_errors: np.ndarray  # of some leading pairs; empty without int8
    shifts: np.ndarray  # [rows, labels], from the task's blend
    drafted: np.ndarray  # [rows]: only its near-ties are exact, and its other logits are int8's
    input: str = ""  # a hash of the input that the last rows came from
    earlier: int = 0  # how many rows came before those

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice | list[int]) -> "Plan":
        return replace(self, **{name: getattr(self, name)[rows] for name in ROW_FIELDS})

    def __add__(self, later: "Plan") -> "Plan":
        rows: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(later, name)]) for name in ROW_FIELDS
        }
        return replace(self, int8_errors=self.int8_errors if len(self.int8_errors) else later.int8_errors, **rows)

    @property
    def checksum(self) -> str:
        return checksum([self.keys.tobytes()])

    def known(self, drafted: bool) -> dict[bytes, np.ndarray]:
        """The logits of its drafted rows, or of its exact ones."""
        chosen = self.drafted == drafted
        return {key.tobytes(): logits for key, logits in zip(self.keys[chosen], self.exact[chosen], strict=True)}

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        arrays = {item.name: getattr(self, item.name) for item in fields(self)}
        np.savez(file, allow_pickle=False, format=FORMAT, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Plan | None":
        """None if it is missing, damaged or of a later format: a plan can always be fitted again."""
        try:
            with np.load(io.BytesIO(stored), allow_pickle=False) as file:
                found = {name: file[name] if file[name].ndim else file[name].item() for name in file}
            if (version := found.pop("format")) == 1:
                shape = found["exact"].shape
                found |= {"shifts": np.zeros(shape, np.float32), "drafted": np.zeros(shape[0], bool)}
                found["shared"] = found["shared"].reshape(shape[0], -1)
            return cls(**found) if version <= FORMAT else None
        except Exception:  # a zip file checks its contents, but damage to its own headers raises nearly anything
            return None


def most_rows(labels: int) -> int:
    """That a plan keeps from earlier inputs, and that it takes from one."""
    return int(np.clip(MAX_PAIRS // labels, 300, MAX_ROWS))
