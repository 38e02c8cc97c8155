"""Which rows and columns a result has: --limit, --keep and --no-scores."""

from collections.abc import Sequence
from dataclasses import dataclass

from engine.io import Source, Writer, find_column, outer_column
from engine.predict import Job
from engine.run.columns import result_schema
from engine.run.run import corpora
from engine.settings import FileOptions
from engine.text import Corpus, Renderer
from export.errors import UsageError


@dataclass(frozen=True)
class Selection:
    source: Source  # the rows asked for, with the columns that are kept or read
    hidden: frozenset[str]  # columns, of that source or new, that the result lacks
    spread: list[str]  # the columns of scores that it has

    @staticmethod
    def of(jobs: Sequence[Job], source: Source, options: FileOptions) -> "Selection":
        """It loads no model, and refuses an input that does not fit."""
        source, hidden = source.head(options.limit) if options.limit else source, set[str]()
        if options.keep is not None:
            names = [options.keep] if options.keep in source.schema.names else filter(None, options.keep.split(","))
            kept = [outer_column(source.schema, find_column(source.schema, name)) for name in names]
            renderers = (Renderer(source.schema, job.task.premise, job.settings.text_column) for job in jobs)
            hidden = {name for renderer in renderers for name in renderer.columns} - set(kept)
            source = source.select([*dict.fromkeys(kept), *sorted(hidden)])
        for corpus in corpora(jobs, source):
            _require_text(corpus)
        scores = [f"{job.settings.prefix}scores" for job in jobs]
        return Selection(source, frozenset(hidden.union(() if options.scores else scores)), scores * options.scores)

    def check_fits(self, jobs: Sequence[Job], writer: Writer) -> None:
        new = [item for job in jobs for item in result_schema(job) if item.name not in self.hidden]
        kept = (
            self.source.select([name for name in self.source.schema.names if name not in self.hidden])
            if self.hidden
            else self.source
        )
        writer.check(kept, sum(item.type.num_fields if item.name in self.spread else 1 for item in new))


def _require_text(corpus: Corpus) -> None:
    if corpus.source.rows and all(isinstance(row, str) for row in corpus.rendered(step=64)):
        columns = ", ".join(map(repr, corpus.renderer.text_columns))
        raise UsageError(
            f"There is no text to score: in all {corpus.source.rows:,} rows, {columns} "
            "is blank or too long. Is it the right column? Name another with --text-column."
        )
