"""A model in training, with the engine's own tokenizer, windows and layouts in front of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint as recomputed

from engine.model import Scorer, scorer_of
from engine.runtime import ALIGNMENT, Device, Meter, Runner
from engine.settings import Layout, Settings
from engine.text import Arranger, Batch, Premise, Premises, Sequences, Windows
from export.checkpoint import Checkpoint
from export.folder import Manifest, ModelFolder
from export.session import Feed
from training.model.network import Network, last_layer
from training.model.runtime import TorchSession


@dataclass
class Student:
    start: Checkpoint
    network: Network
    arranger: Arranger
    device: Device
    budget: int  # tokens in one pass

    @property
    def manifest(self) -> Manifest:
        return self.arranger.manifest

    def lay_out(self, layout: Layout | None, hypotheses: tuple[str, ...]) -> None:
        """Shared, if it can be, unless the user says otherwise. The model keeps the prefix of these hypotheses."""
        layout = layout or ("shared" if self.manifest.shared_layout else "pair")
        tokenizer, truncate = self.arranger.tokenizer, self.arranger.truncate
        prefix = Arranger(self.manifest, tokenizer, layout, truncate).prepare(hypotheses).prefix.tolist()
        manifest = replace(self.manifest, layout=layout, prefix=prefix if layout == "shared" else None)
        self.arranger = Arranger(manifest, tokenizer, layout, truncate)

    def lengths(self, premises: Premises) -> np.ndarray:
        return self.arranger.lengths(premises) + self.arranger.tokenizer.frame.size

    def read(self, premises: Premises, hypotheses: tuple[str, ...], wanted: np.ndarray) -> tuple[Tensor, Windows]:
        """The outputs for each reading, [readings, outputs], with their gradients."""
        sequences, fitted = self.arranger.arrange(premises, hypotheses, wanted)
        groups = [self.batch(sequences, chosen) for chosen in by_size(sequences.lengths, self.budget)]
        # One row can outgrow the budget, by its windows or its labels. Its activations are then computed twice.
        fits = sequences.lengths.sum() <= 2 * self.budget
        outputs = [self.network(b.feed) if fits else recomputed(self._forward, b, use_reentrant=False) for b in groups]
        readings = np.concatenate([batch.readings for batch in groups])
        return torch.cat(outputs)[self.network.tensor(np.argsort(readings)[-sequences.readings :])], fitted

    def windows(self, premises: Sequence[Premise], random: np.random.Generator) -> Feed:
        """One batch with one sequence for each premise: of a long one, a window at random."""
        sequences, fitted = self.arranger.arrange(Premises(premises), ("",), np.ones((len(premises), 1), bool))
        counts = np.bincount(fitted.pair)
        readings = np.cumsum(counts) - 1 - random.integers(counts)
        return self.batch(sequences, np.argsort(sequences.order)[readings]).feed

    def batch(self, sequences: Sequences, chosen: np.ndarray) -> Batch:
        length, step = int(sequences.lengths[chosen].max()), ALIGNMENT if self.device.is_gpu else 1
        return sequences.batch(chosen, length + (-length % step if self.network.architecture else 0))

    def pooled(self, values: Tensor, fitted: Windows, highest: bool) -> Tensor:
        """[readings, n] -> [pairs, n], as scoring does it."""
        pairs, empty = self.network.tensor(fitted.pair), values.new_zeros(len(fitted.truncated), values.shape[1])
        if highest:
            return empty.scatter_reduce(0, pairs[:, None].expand_as(values), values, "amax", include_self=False)
        return empty.index_add(0, pairs, values * self.network.tensor(fitted.shares())[:, None])

    def features(self, premises: Sequence[Premise]) -> np.ndarray:
        """What a fixed head's last layer is given: [premises, width]."""
        with last_layer(self.network).register_forward_hook(lambda _, given, __: given[0]):
            sequences, fitted = self.arranger.arrange(Premises(premises), ("",), np.ones((len(premises), 1), bool))
            folder = ModelFolder(Path(), replace(self.manifest, outputs=[]))
            return fitted.mean(Runner(folder, self.device, TorchSession(self.network.eval())).run(sequences, Meter()))

    def divide_logits(self, temperature: float) -> None:
        with torch.no_grad():
            for parameter in last_layer(self.network).parameters():
                parameter /= temperature

    def scorer(self, saved: ModelFolder | None = None) -> Scorer:
        """The engine's scorer: on the weights as they stand, or on the CPU with the graph that was `saved`."""
        folder, session = ModelFolder(Path(), self.manifest), TorchSession(self.network.eval())
        runner = (
            Runner(saved, Device(threads=torch.get_num_threads())) if saved else Runner(folder, self.device, session)
        )
        return scorer_of(self.arranger, runner, Settings())

    def _forward(self, batch: Batch) -> Tensor:
        return self.network(batch.feed)


def by_size(sizes: np.ndarray, budget: int) -> list[np.ndarray]:
    """Groups that stay within `budget` when padded to their largest, and waste little on that."""
    order, groups = np.argsort(-sizes, kind="stable"), []
    while len(order):
        padding = np.cumsum(sizes[order[0]] - sizes[order])
        count = max(min(budget // int(sizes[order[0]]), int((padding <= budget // 8).sum())), 1)
        groups.append(order[:count])
        order = order[count:]
    return groups
