"""Makes 4c4bbc7.tar.xz: what a user of that release has stored. It runs only in a checkout of that commit:

PYTHONPATH=.:tests python PATH/TO/make.py PATH/TO/4c4bbc7.tar.xz
"""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import tiny
from transformers import AutoModel

import engine
import training

TASK = "# The codebook\ntemplate: ['About {}.', 'We like {}.']\nlabels: [zoo, bank, war]\n"
SIZE = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 16}
TRAINING = {"model": "checkpoint", "epochs": 2, "batch_size": 12, "learning_rate": 1e-3, "threads": 1}


def interrupted(target, calls):
    """Ctrl-C, after that many calls of `target`."""
    patcher, counter = patch(target, autospec=True), count()
    original = patcher.get_original()[0]

    def counted(*arguments):
        if next(counter) >= calls:
            raise KeyboardInterrupt
        return original(*arguments)

    return patch(target, counted)


def classify(name, task=None, input="small.parquet", **settings):
    engine.Classifier(task, **settings).classify_file(input, f"expected/{name}.parquet")


def make():
    tiny.WORDS[:] = [*tiny.WORDS[:40], "zoo", "bank", "war", "About", "We", "like"]
    tiny.make_checkpoint(Path("checkpoint"), "deberta-v3", pooler_hidden_size=8, **SIZE)
    tiny.make_checkpoint(Path("embedder"), "bert", AutoModel, num_hidden_layers=1, **SIZE)
    Path("task.yaml").write_text(TASK)
    Path("expected").mkdir()
    pq.write_table(tiny.topics(60), "coded.parquet")
    pq.write_table(pa.table({"text": [*tiny.corpus(59), None]}), "small.parquet")
    pq.write_table(pa.table({"text": tiny.corpus(1100, words=(2, 5))}), "large.parquet")

    for precision in ("fp32", "fp16", "int8"):
        engine.export_model("checkpoint", precision, "task.yaml", precision=precision)
    training.train("coded.parquet", "trained", "task.yaml", **TRAINING)
    training.distill("small.parquet", "distilled", model="fp32", student="embedder", epochs=1)
    for name in ("fp32", "fp16", "int8", "trained", "distilled"):
        classify(name, model=name)
    engine.tune("coded.parquet", "tuned.yaml", "task.yaml", model="fp32", samples=40)
    Path("tuned.yaml").write_text(Path("tuned.yaml").read_text().replace(f"{Path.cwd()}/", ""))
    classify("tuned", "tuned.yaml")
    engine.Classifier(model="fp32", cache="scores").classify_file("small.parquet", "output.parquet")
    for name in ("fitted", "stored"):
        classify(name, input="large.parquet", model="fp32", agreement=0.9, plan="plans")
    Path("expected/fitted.parquet").unlink()
    engine.bench("small.parquet", model="int8", seconds=0.1, json="bench.json")

    with patch("engine.chunks.MAX_ROWS", 10), interrupted("engine.labeller.Labeller.results", 3):  # noqa: SIM117
        with suppress(KeyboardInterrupt):
            engine.Classifier(model="fp32").classify_file("small.parquet", "resumed.parquet")
    # That release named these after the checkpoint's place and times on disk, which an archive cannot keep.
    with patch("training.methods.entry_path", return_value=Path("checkpoint")), patch("training.loop.SAVE_SECONDS", 0):  # noqa: SIM117
        with interrupted("training.objectives.Entailing.loss", 7), suppress(KeyboardInterrupt):
            training.train("coded.parquet", "resumed", "task.yaml", **TRAINING)
    with patch.object(sys.modules[training.study.__module__], "entry_path", return_value=Path("checkpoint")):
        training.study("coded.parquet", "study", "task.yaml", model="checkpoint", methods="svm,zero-shot", seeds=1)

    for path in Path("cache/models").iterdir():
        if not path.name.endswith("-int8") or not path.name.startswith(engine_fingerprint()):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def engine_fingerprint():
    return pq.read_schema("output.parquet").metadata[b"nli-engine"].decode().split('"fingerprint": "')[1][:32]


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, patch("engine.embedding.ENGLISH", "embedder"):
        os.chdir(folder)
        os.environ["NLI_ENGINE_CACHE"] = f"{folder}/cache"
        make()
        shutil.make_archive(str(archive).removesuffix(".tar.xz"), "xztar")
