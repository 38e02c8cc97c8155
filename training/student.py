"""A model in training, with the engine's own tokenizer, windows and layouts in front of it."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint as recomputed
from transformers import AutoModelForSequenceClassification

from engine.batching import ALIGNMENT
from engine.devices import Device
from engine.entailment import output_names
from engine.layout import Batch, Sequences
from engine.models import scorer_of
from engine.premises import Premise
from engine.runner import Meter, Runner
from engine.scoring import Arranger, Premises, Scorer
from engine.settings import DEFAULT_MODEL, Layout, RunSettings
from engine.tokens import Tokenizer
from engine.windows import Windows
from export.checkpoint import OTHER_TOKENIZERS, Checkpoint
from export.convert import convert
from export.errors import UsageError
from export.folder import TOKENIZER, TRAINED_FIELDS, TRAINING, Manifest, ModelFolder, read_manifest, require_head
from export.session import Feed
from training import checkpoints
from training.network import Network, last_layer
from training.runtime import TorchSession, choose_device

CPU_TOKENS = 1024 * 768  # in one pass, times the model's width
CARD_BYTES = 12_000  # a card's memory for each unit of that, with room for the weights and their moments


class Student:
    arranger: Arranger

    def __init__(self, settings: RunSettings, outputs: Sequence[str] | None = None, **fields: Any) -> None:
        """With `outputs`, it gets a new last layer for them. `fields` are those of the manifest that training sets."""
        self.settings, self.device = settings, choose_device(settings)
        self.checkpoint = checkpoints.open_checkpoint(settings.model or DEFAULT_MODEL, settings.revision)
        self.start = read_manifest(self.checkpoint.path, self.checkpoint.source, self.checkpoint.revision)
        torch.manual_seed(settings.seed)
        if outputs is None:
            model, names = self._nli_model(), output_names(self.start, settings)
        else:
            model = self._with_outputs(outputs, fields.get("head"))
            names = dict.fromkeys(["entailment_label", "contradiction_label"])
        # Few rows touch few of its rows, and updating all of them would take as long as the rest of a step.
        model.get_input_embeddings().requires_grad_(False)
        self.network = Network(model, self.start.token_types).to(self.device.name)
        fields = {"head": None, "layout": "pair", "prefix": None} | names | fields
        shares = bool(self.network.architecture) and not fields["head"]
        self._files = tempfile.TemporaryDirectory()
        self._describe(replace(self.start, outputs=list(outputs or self.start.outputs), shared_layout=shares, **fields))
        room = self.device.card.memory // CARD_BYTES if self.device.card else CPU_TOKENS
        self.budget = max(room // self.manifest.width, 512)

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

    def scorer(self, saved: ModelFolder | None = None) -> Scorer:
        """The engine's scorer: on the weights as they stand, or on the CPU with the graph that `save` wrote."""
        folder, session = ModelFolder(Path(self._files.name), self.manifest), TorchSession(self.network.eval())
        runner = Runner(saved, Device(threads=self.settings.threads)) if saved else Runner(folder, self.device, session)
        return scorer_of(self.arranger, runner, RunSettings())

    def save(self, folder: Path, name: str, trained_on: str = "") -> ModelFolder:
        """Write the checkpoint and its ONNX graph into the empty `folder`, which is yet to be sealed."""
        model, manifest = self.network.model, replace(self.manifest, trained_on=trained_on)
        setattr(model.config, TRAINING, {key: getattr(manifest, key) for key in TRAINED_FIELDS})
        shutil.copytree(self._files.name, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        folder.chmod(folder.parent.stat().st_mode)  # copytree gave it the temporary folder's private mode
        checkpoints.save(model.cpu(), folder)
        model.to(self.device.name)
        return convert(Checkpoint(folder, name), folder)

    def _forward(self, batch: Batch) -> Tensor:
        return self.network(batch.feed)

    def _nli_model(self) -> Any:
        try:
            if self.start.head:
                raise UsageError(f"{self.start.source} has a fixed head.")
            require_head(self.checkpoint.path, self.checkpoint.source)
            output_names(self.start, self.settings)
            return checkpoints.load_classifier(self.checkpoint)
        except UsageError as error:
            raise UsageError(f"{error} Any encoder can start --method head.") from error

    def _with_outputs(self, outputs: Sequence[str], head: str | None) -> Any:
        model, _ = checkpoints.load(
            AutoModelForSequenceClassification,
            self.checkpoint,
            id2label=dict(enumerate(outputs)),
            label2id={name: index for index, name in enumerate(outputs)},
            problem_type="multi_label_classification" if head == "multi" else None,
            ignore_mismatched_sizes=True,
        )
        if (self.start.outputs, self.start.head) != (list(outputs), head):  # the same size is not the same meaning
            classifier = last_layer(model)
            torch.nn.init.normal_(classifier.weight, std=0.02)
            if classifier.bias is not None:
                torch.nn.init.zeros_(classifier.bias)
        return model

    def _describe(self, manifest: Manifest) -> None:
        source, files = self.checkpoint.path, Path(self._files.name)
        if (source / TOKENIZER).exists():  # the very file, so that the trained model splits words as its start did
            for path in (path for pattern in ("tokenizer*.json", *OTHER_TOKENIZERS) for path in source.glob(pattern)):
                shutil.copyfile(path, files / path.name)
        else:
            checkpoints.load_tokenizer(self.checkpoint).save_pretrained(files)
        tokenizer = Tokenizer(ModelFolder(files, manifest))
        self.arranger = Arranger(manifest, tokenizer, "pair", self.settings.long_text == "truncate")


def by_size(sizes: np.ndarray, budget: int) -> list[np.ndarray]:
    """Groups that stay within `budget` when padded to their largest, and waste little on that."""
    order, groups = np.argsort(-sizes, kind="stable"), []
    while len(order):
        padding = np.cumsum(sizes[order[0]] - sizes[order])
        count = max(min(budget // int(sizes[order[0]]), int((padding <= budget // 8).sum())), 1)
        groups.append(order[:count])
        order = order[count:]
    return groups
