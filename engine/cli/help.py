"""How commands are listed, and how each one's options are grouped and parsed."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperGroup

from export.errors import UsageError

ORDER = ["classify", "sample", "evaluate", "tune", "train", "distill", "estimate", "study", "bench", "export"]
SECTIONS = {
    "Task": "task labels template multi_label",
    "Unlabelled text": "unlabelled blend embedder adapt groups paraphrase_column back_translate",
    "Sample and groups": "n purpose coded random_sample by period",
    "Reading": "text_column label_column document_column coder_column skip_codes "
    "limit format header encoding quotes sheet long_text",
    "Writing": "output overwrite keep scores explain prefix summary baseline report json escape_formulas",
    "Model": "model revision entailment_label contradiction_label",
    "Speed": "agreement precision layout cache plan device threads runtime shard ray",
}


class Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        """In the order in which people use them."""
        return sorted(self.commands, key=lambda name: ORDER.index(name) if name in ORDER else len(ORDER))


class Command(TyperCommand):
    """Refuses an option that is given twice, of which the first value would be dropped in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, count in Counter(given).items():
            if count > 1 and not (flag.multiple or getattr(flag, "is_flag", False)):
                raise UsageError(f"{flag.opts[0]} is given {count} times, and takes one value. Give it once.")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        params = self.get_params(ctx)
        records = {param.name: record for param in params if (record := param.get_help_record(ctx))}
        arguments = [param.name for param in params if param.param_type_name == "argument"]
        sections = {"Arguments": arguments} | {title: names.split() for title, names in SECTIONS.items()}
        for title, names in (sections | {"Other options": list(records)}).items():
            if rows := [records.pop(name) for name in names if name in records]:
                with formatter.section(title):
                    formatter.write_dl(rows)
