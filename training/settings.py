"""The options of the training commands, each defined once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypedDict

from engine.settings import (
    SCORING,
    LabelKeywords,
    LabelOptions,
    Layout,
    Options,
    Place,
    ReadKeywords,
    ReadOptions,
    RunningKeywords,
    ScoringKeywords,
    Settings,
    Several,
    group,
    option,
    overwriting,
)
from export.errors import UsageError

Method = Literal["nli", "head", "mixtext"]


@dataclass(frozen=True, kw_only=True)
class ScheduleOptions(Options):
    epochs: int | None = option(None, "Passes over the rows. Default: by the method, and more for few rows.")
    batch_size: int | None = option(None, "Rows a step. Default: 16, or 8 for few rows.")
    learning_rate: float | None = option(None, "At its peak. Default: by the method and the model's width.")

    def check(self) -> None:
        self.at_least(1, "epochs", "batch_size")
        if self.learning_rate is not None and not 0 < self.learning_rate < 1:
            raise UsageError(f"--learning-rate is {self.learning_rate}; it must lie between 0 and 1, such as 3e-5.")


@dataclass(frozen=True, kw_only=True)
class LearningOptions(Options):
    """What `train` and `study` share."""

    settings: Settings = group(Settings, *SCORING)
    known: LabelOptions = group(LabelOptions)
    schedule: ScheduleOptions = group(ScheduleOptions)
    validation: float = option(0.15, "The share of rows held out to choose the epoch and measure the model.", "SHARE")
    wrong_labels: int = option(7, "For nli: how many wrong labels a row is set against in a step.", "N")
    shares: str | None = option(
        None, "Labels' shares of the corpus, if the labelled rows are not a random sample of it.", "LABEL=SHARE,…"
    )
    unlabelled: str | None = option(None, "A corpus to learn from, with nli, mixtext or --adapt.", "FILE")
    paraphrase_column: str | None = option(None, "For mixtext: other wordings of the unlabelled texts.", "NAME")
    back_translate: str | None = option(
        None, "For mixtext: paraphrase through a prompted model, or two translation models.", "ID|ID,ID|ID,LANGUAGE,VIA"
    )

    def check(self) -> None:
        self.at_least(1, "wrong_labels")
        if not 0 <= self.validation <= 0.5:
            raise UsageError(f"--validation is {self.validation}; it must be a share from 0 to 0.5.")
        if self.back_translate and len(self.back_translate.split(",")) > 3:
            raise UsageError(
                "--back-translate takes one prompted model, two translation models, or MODEL,LANGUAGE,VIA."
            )


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Options):
    learning: LearningOptions = group(LearningOptions)
    overwrite: bool = overwriting()
    method: Method = option("nli", "nli keeps the hypotheses. head and mixtext train a fixed head.")
    adapt: bool = option(False, "First train as a masked language model on --unlabelled.")
    groups: bool = option(True, "For mixtext: also learn the labels' groups.")
    pairs: bool = option(False, "Train a general NLI model from premise, hypothesis and label columns.")
    merge: bool = option(False, "With --pairs: merge neutral and contradiction into not_entailment.")

    def check(self) -> None:
        learning = self.learning
        mixtext, paraphrases = self.method == "mixtext", learning.paraphrase_column or learning.back_translate
        mistakes = {
            "--adapt and --method mixtext learn from a corpus. Name it with --unlabelled.": (
                (self.adapt or mixtext) and not learning.unlabelled
            ),
            "A fixed head learns from --unlabelled only with --adapt, --method mixtext, or both.": (
                learning.unlabelled and self.method == "head" and not self.adapt
            ),
            "--adapt takes an encoder with a masked-language-model head, which no NLI model has. Add --method head.": (
                self.adapt and self.method == "nli"
            ),
            "Paraphrases belong to --method mixtext.": paraphrases and not mixtext,
            "--merge belongs to --pairs.": self.merge and not self.pairs,
            "--pairs trains an NLI model, with no --method, --unlabelled or --shares.": (
                self.pairs and (self.method != "nli" or learning.unlabelled or learning.shares)
            ),
            "A fixed head reads no hypotheses, so it has no --layout.": learning.settings.layout
            and self.method != "nli",
        }
        for message, is_made in mistakes.items():
            if is_made:
                raise UsageError(message)


@dataclass(frozen=True, kw_only=True)
class DistillOptions(Options):
    settings: Settings = group(Settings, "plan", "prefix", "explain")
    reading: ReadOptions = group(ReadOptions)
    schedule: ScheduleOptions = group(ScheduleOptions)
    student: str | None = option(
        None, "The small model to train. Default: a MiniLM for the model's languages.", "ID|DIR"
    )
    samples: int = option(3000, "How many texts the model labels. A tenth of them only measure the student.", "N")
    overwrite: bool = overwriting()

    def check(self) -> None:
        self.at_least(1, "samples")


@dataclass(frozen=True, kw_only=True)
class StudyOptions(Options):
    learning: LearningOptions = group(LearningOptions)
    overwrite: bool = overwriting()
    test: str | None = option(None, "The rows to measure on. Default: 30% of the input.", "FILE")
    methods: str = option("zero-shot,nli,svm,logistic", "To compare; a baseline may name features: svm:bigrams.", "A,B")
    models: str | None = option(None, "Starting checkpoints to compare, in place of --model.", "A,B")
    sizes: str | None = option(None, "Numbers of labelled rows, or all. Default: 32,128,512, as far as they go.", "N,N")
    seeds: int = option(2, "Runs of each combination, each with its own sample.")
    trials: int = option(0, "Search this many settings for each combination, on its labelled rows alone.")

    def check(self) -> None:
        self.at_least(1, "seeds")
        self.at_least(0, "trials")


# The same options as typed keywords, so that an editor completes them. A test keeps them equal to the flags.
class ScheduleKeywords(TypedDict, total=False):
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    overwrite: bool


class LearningKeywords(RunningKeywords, LabelKeywords, ScheduleKeywords, total=False):
    layout: Layout | None
    validation: float
    wrong_labels: int
    shares: str | Mapping[str, float] | None
    unlabelled: Place
    paraphrase_column: str | None
    back_translate: Several


class TrainKeywords(LearningKeywords, total=False):
    method: Method
    adapt: bool
    groups: bool
    pairs: bool
    merge: bool


class DistillKeywords(ScoringKeywords, ReadKeywords, ScheduleKeywords, total=False):
    agreement: float | None
    student: Place
    samples: int


class StudyKeywords(LearningKeywords, total=False):
    test: Place
    methods: Several
    models: Several
    sizes: Several
    seeds: int
    trials: int
