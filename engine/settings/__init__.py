"""Every option, defined once, and the plugins that add commands and runtimes. Uses no other package of `engine`."""

from engine.settings.commands import (
    BenchOptions,
    ClassifyOptions,
    EstimateOptions,
    EvaluateOptions,
    ExportOptions,
    FileOptions,
    SampleOptions,
    TuneOptions,
)
from engine.settings.groups import (
    DEFAULT_MODEL,
    DEFAULT_TEMPLATE,
    MULTILINGUAL_MODEL,
    PREDICTING,
    SCORING,
    CorpusOptions,
    Format,
    LabelOptions,
    Layout,
    Metric,
    ReadOptions,
    Settings,
    TaskOptions,
    overwriting,
)
from engine.settings.keywords import (
    BenchKeywords,
    EstimateKeywords,
    EstimatorKeywords,
    EvaluateKeywords,
    ExportKeywords,
    FileKeywords,
    LabelKeywords,
    Place,
    ReadKeywords,
    RunningKeywords,
    SampleKeywords,
    ScoringKeywords,
    SettingsKeywords,
    Several,
    TuneKeywords,
)
from engine.settings.options import Options, group, option, refuse_unknown
from engine.settings.plugins import COMMANDS, RUNTIMES, load_plugins
