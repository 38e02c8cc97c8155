"""The recipes behind the accuracy figures. Their settings were chosen on training rows, or not searched at all."""

import argparse
import logging
from typing import Any

from benchmarks.harness import arguments, report, with_mean
from benchmarks.workloads import SMALL_MODEL, XSMALL
from engine import Task, evaluate
from engine.model.embedder import ENGLISH
from training import study, train
from training.studies.report import summary

DISTILBERT = "distilbert/distilbert-base-multilingual-cased"

# Other makes up half of the training split and nine tenths of the corpus. Macro-F1 is best served part of the way.
PROTECTIONISM = {"model": XSMALL, "document_column": "doc_id", "validation": 0, "shares": "Other=0.8"}
# The best of three wordings for the untrained model, on 400 training rows.
REWORDED = {
    "Protectionism: Positive": "The quote is about protecting domestic markets with tariffs.",
    "Protectionism: Negative": "The quote is about free trade.",
    "Other": "The quote is not about trade.",
}
BASELINES = {"document_column": "doc_id", "model": XSMALL}
SEMI = {"sizes": "450", "seeds": 3, "metric": "macro_f1"}
STUDIES: dict[str, tuple[str, dict[str, Any]]] = {
    "protectionism": ("protectionism", PROTECTIONISM | {"methods": "nli", "sizes": "100,500", "seeds": 3}),
    **{
        f"layout-{layout}": (
            "protectionism",
            {"model": XSMALL, "document_column": "doc_id", "methods": "nli", "layout": layout, "test": None}
            | {"samples": 650, "sizes": "150", "seeds": 1, "epochs": 2},
        )
        for layout in ("shared", "pair")
    },
    "protectionism-ends": ("protectionism", PROTECTIONISM | {"methods": "zero-shot,nli", "sizes": "1000", "seeds": 1}),
    "protectionism-reworded": ("protectionism", PROTECTIONISM | {"methods": "zero-shot", "hypotheses": REWORDED}),
    "protectionism-head": (
        "protectionism",
        PROTECTIONISM | {"model": ENGLISH, "methods": "head", "sizes": "100,500,1000", "seeds": 1},
    ),
    "protectionism-baselines": (
        "protectionism",
        BASELINES | {"methods": "svm,logistic", "sizes": "100,500,1000", "seeds": 3, "trials": 8},
    ),
    "tribunals-baselines": (
        "tribunals",
        {"methods": "bayes,svm,logistic", "sizes": "all", "seeds": 1, "model": XSMALL},
    ),
    # No multilingual encoder of MiniLM's size has a masked-language-model head.
    "germeval-adapt": ("germeval", SEMI | {"methods": "head,adapt", "model": DISTILBERT}),
}
TRIBUNALS = {"epochs": 2, "metric": "macro_f1", "validation": 0.1}
# With `unlabelled`, the training split's texts are the corpus.
TRAININGS: dict[str, tuple[str, dict[str, Any]]] = {
    "germeval": ("germeval", {"samples": 256, "unlabelled": True}),
    "protectionism-blend": ("protectionism", PROTECTIONISM | {"samples": 500, "validation": 0.15, "unlabelled": True}),
    "tribunals-minilm": ("tribunals", TRIBUNALS | {"model": ENGLISH, "method": "head"}),
    "tribunals-nli": ("tribunals", TRIBUNALS | {"model": XSMALL}),
    "tribunals-zero-shot": ("tribunals", TRIBUNALS | {"model": SMALL_MODEL}),
    "tribunals-base": ("tribunals", TRIBUNALS | {"epochs": 3}),
    "tribunals-published": ("tribunals", TRIBUNALS | {"epochs": 10, "unlabelled": True}),
}


def files(data: str, options: argparse.Namespace) -> tuple[str, str, str]:
    """The training rows, the test rows and the task."""
    train, test = (str(options.folder / "data" / f"{data}_{part}.parquet") for part in ("train", "test"))
    return train, test, str(options.folder / "tasks" / f"{data}.yaml")


def run_study(name: str, options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    data, settings = STUDIES[name]
    labelled, test, path = files(data, options)
    settings = {"test": test, "threads": options.threads, "overwrite": True} | settings
    settings |= {"unlabelled": labelled} if data == "germeval" else {}
    settings |= {"seeds": options.seeds} if options.seeds else {}
    task = Task.load(path)
    if hypotheses := settings.pop("hypotheses", None):
        task = Task.from_labels(hypotheses, premise=task.premise)
    runs = study(labelled, options.work / f"study-{name}", task, **settings)
    return {f"{row['method']}, {row['rows']}": row for row in summary(runs)}


def run_training(recipe: str, options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    data, settings = TRAININGS[recipe]
    labelled, test, task = files(data, options)
    settings, rows = settings | {"unlabelled": labelled if settings.get("unlabelled") else None}, {}
    folder, common = options.work / f"trained-{recipe}", {"threads": options.threads}
    for seed in range(options.seeds or 3):
        record = train(labelled, folder, task, overwrite=True, seed=seed, **settings, **common)
        result = evaluate(test, model=folder, report=options.work / f"report-{recipe}.html", **common)
        shown = "binary_macro_f1" if Task.load(task).multi_label else "f1"
        rows[f"seed {seed}"] = {
            **{f"{name}: {shown}": label[shown] for name, label in result["labels"].items()},
            "macro_f1": result["macro_f1"],
            "blend kept": int(record["quality"].get("blend", False)),
            "training seconds": record["seconds"],
        }
        print(recipe, rows[f"seed {seed}"], flush=True)
    return with_mean(rows)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--recipes", nargs="+", choices=[*STUDIES, *TRAININGS], default=[*STUDIES, *TRAININGS])
    parser.add_argument("--seeds", type=int, help="in place of a recipe's own number")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    for name in ("engine", "training"):
        logging.getLogger(name).setLevel(logging.INFO)
    for name in options.recipes:
        report(f"accuracy-{name}", (run_study if name in STUDIES else run_training)(name, options), options.work)


if __name__ == "__main__":
    main()
