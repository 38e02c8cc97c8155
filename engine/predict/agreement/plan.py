"""The stored plan: a sample as every stage scored it. The cascade for any agreement level follows from it."""

import io
from dataclasses import dataclass, fields

import numpy as np

FORMAT = 1


@dataclass(frozen=True)
class Plan:
    keys: np.ndarray  # [rows, 16] of bytes: hashes of the premises
    lengths: np.ndarray  # [rows], in tokens
    exact: np.ndarray  # [rows, labels] of LOGITS
    embeddings: np.ndarray  # [rows, width]; no columns without an embedding model
    hypotheses: np.ndarray  # [labels, width]
    shared: np.ndarray  # [rows, labels]; no rows without the shared layout
    int8_errors: np.ndarray  # of some leading pairs; empty without int8
    shifts: np.ndarray | float = 0.0  # [rows, labels], from the task's blend; an older plan has none

    def known(self) -> dict[bytes, np.ndarray]:
        return {key.tobytes(): logits for key, logits in zip(self.keys, self.exact, strict=True)}

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        np.savez(
            file, allow_pickle=False, format=FORMAT, **{item.name: getattr(self, item.name) for item in fields(self)}
        )
        return file.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Plan | None":
        """None if it is missing, damaged or of another format: a plan can always be fitted again."""
        try:
            with np.load(io.BytesIO(stored), allow_pickle=False) as file:
                return (
                    cls(**{name: file[name] for name in file if name != "format"}) if file["format"] == FORMAT else None
                )
        except Exception:  # a zip file checks its contents, but damage to its own headers raises nearly anything
            return None
