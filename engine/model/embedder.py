"""Sentence embeddings from a small encoder, through the same graph, layout and runner."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from engine.model.resolving import converted, describe_model
from engine.runtime import Device, Meter, Runner
from engine.settings import Settings
from engine.text import Arranger, Premises, Tokenizer
from export.errors import UsageError
from export.folder import EMBEDDER, MANIFEST, Manifest, ModelFolder, is_runnable, open_folder

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MULTILINGUAL_VOCABULARY = 200_000  # mDeBERTa and XLM-R have more pieces than this, and English models fewer
MAX_TOKENS = 256  # both were trained on shorter texts


def embedder_for(model: ModelFolder, name: str | None = None, revision: str | None = None) -> ModelFolder:
    """The embedding model `name`. Without a name, the one bundled in `model`, else the one that suits its languages."""
    if (model.path / EMBEDDER / MANIFEST).exists():
        bundled = open_folder(model.path / EMBEDDER)
        if name is None or Path(name).name == Path(bundled.manifest.source).name:
            return bundled
    if name and is_runnable(Path(name)):
        folder = open_folder(Path(name))
    else:
        folder = converted(name or default_embedder(model.manifest), revision, embeds=True)
    if folder.manifest.outputs:
        raise UsageError(f"{name} cannot serve as the embedding model: it is a classifier.")
    return folder


def as_named(model: ModelFolder, settings: Settings) -> ModelFolder:
    """At the path that --model names. An embedding model is bundled there, and not with a converted copy."""
    return replace(model, path=Path(settings.model or model.path))


def default_embedder(model: Manifest) -> str:
    return MULTILINGUAL if model.vocabulary > MULTILINGUAL_VOCABULARY else ENGLISH


class Embedder:
    def __init__(self, folder: ModelFolder, device: Device) -> None:
        self.manifest = replace(folder.manifest, max_tokens=min(folder.manifest.max_tokens, MAX_TOKENS))
        self._arranger = Arranger(self.manifest, Tokenizer(folder), "pair", truncate=False)
        self.folder, self._runner = folder, Runner(folder, device)

    def embed(self, premises: Premises, meter: Meter) -> np.ndarray:
        """[premises, width], each of length 1."""
        known = premises.embeddings.setdefault(self, {})
        if len(new := replace(premises, items=[premise for premise in premises.items if premise not in known])):
            sequences, fitted = self._arranger.arrange(new, ("",), np.ones((len(new), 1), bool))
            vectors = fitted.mean(self._runner.run(sequences, meter))
            known.update(zip(new.items, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True))
        return np.array([known[premise] for premise in premises.items], np.float32)


def embedder_beside(settings: Settings) -> Embedder:
    """On the CPU, for a model that need not be converted or loaded."""
    return Embedder(embedder_for(describe_model(settings)), Device(threads=settings.threads))
