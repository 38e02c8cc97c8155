"""SetFit's predictions for the accuracy benchmark. It runs in the peers' environment, on one JSON request."""

import json
import sys
import tempfile

from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments

ITERATIONS = 20  # SetFit's own recipe
BATCH = 16


def predict(model: str, texts: list[str], labels: list[int], asked: list[str], steps: int) -> list[int]:
    network = SetFitModel.from_pretrained(model, device="cpu")
    steps = min(steps, 2 * ITERATIONS * len(texts) // BATCH)
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder, BATCH, max_steps=steps, num_iterations=ITERATIONS, report_to="none", save_strategy="no"
        )
        Trainer(network, settings, Dataset.from_dict({"text": texts, "label": labels})).train()
    return [int(label) for label in network.predict(asked)]


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        print(json.dumps(predict(**json.loads(line))), file=answers, flush=True)
