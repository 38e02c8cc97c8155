"""Texts a second in training: ours beside the transformers Trainer on the published pair recipe, in turns."""

import tempfile
import time
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers

from benchmarks.harness import arguments, report
from benchmarks.workloads import XSMALL
from engine import Task
from engine.analysis.known.labelled import Labelled
from engine.analysis.known.loading import load_labelled
from engine.settings.groups import LabelOptions, Settings
from engine.text.arranger import Premises
from training.learning.loop import Schedule, fit
from training.learning.objectives import Entailing, Examples
from training.model.runtime import half_type
from training.model.starting import new_student
from training.settings import LearningOptions

TEXTS_A_STEP = 16
TEXTS_A_ROUND = 96


def ours(rows: Labelled, task: Task, options: Settings) -> float:
    """Seconds for one epoch, tokenizing included and loading not."""
    student = new_student(options)
    started = time.perf_counter()
    student.lay_out(options.layout, task.hypotheses)
    objective = Entailing(
        student, Examples(Premises(rows.premises), rows.truth, False), task.hypotheses, LearningOptions().wrong_labels
    )
    fit(student, objective, Schedule(1, TEXTS_A_STEP, 2e-5, 0))
    return time.perf_counter() - started


def trainer(rows: Labelled, task: Task, options: Settings) -> float:
    """Each text gives an entailed pair, and a not-entailed one with another label's hypothesis."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(options.model, dtype=torch.float32)
    tokenizer, labels = transformers.AutoTokenizer.from_pretrained(options.model), model.config.label2id
    started, right = time.perf_counter(), rows.truth.argmax(1)
    wrong = (right + np.random.default_rng(0).integers(1, len(task.labels), len(right))) % len(task.labels)
    pairs = [
        {**tokenizer(premise.string, task.hypotheses[label], truncation=True), "labels": labels[name]}
        for name, chosen in (("entailment", right), ("contradiction", wrong))
        for premise, label in zip(rows.premises, chosen, strict=True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=2 * TEXTS_A_STEP,
            learning_rate=2e-5,
            use_cpu=options.device == "cpu",
            bf16=half_type(options.device) == torch.bfloat16,  # whenever we train in it
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        transformers.Trainer(model, settings, train_dataset=pairs, processing_class=tokenizer).train()
    return time.perf_counter() - started


def measure(table: pa.Table, task: Task, options: Settings, texts: int, rounds: int) -> dict[str, dict[str, float]]:
    rows, rates = load_labelled(table, task, LabelOptions(), options), {"ours": [], "trainer": []}
    for seed in range(rounds):
        for contender in (ours, trainer):
            rates[contender.__name__].append(texts / contender(rows.sample(texts, seed), task, options))
    return {
        name: {"texts_per_second": median(own), "times_trainer": median(np.divide(own, rates["trainer"]))}
        for name, own in rates.items()
    }


def main() -> None:
    options = arguments(__doc__).parse_args()
    table = pq.read_table(options.folder / "data" / "protectionism_train.parquet")
    task = Task.load(options.folder / "tasks" / "protectionism.yaml")
    settings = Settings(model=XSMALL, device="cpu", threads=options.threads)
    report("training-speed", measure(table, task, settings, TEXTS_A_ROUND, options.rounds), options.work)


if __name__ == "__main__":
    main()
