"""Results as tables on standard output."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

PIPE_WIDTH = 240
BAR = 24


def show(rows: Sequence[Mapping[str, Any]]) -> None:
    from rich import box  # here, so that help is quick
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    if not rows:
        return
    table, console = Table(box=box.SIMPLE_HEAD, pad_edge=False), Console()
    for name, value in rows[0].items():
        table.add_column(Text(name), justify="left" if isinstance(value, str) else "right", overflow="fold")
    for row in rows:
        table.add_row(
            *(Text(_printable(cell(value))) for value in row.values())
        )  # as Text, so that a label is never markup
    (console if console.is_terminal else Console(width=PIPE_WIDTH)).print(table)


def _printable(text: str) -> str:
    """A user's text may hold a terminal's control codes."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def cell(value: Any) -> str:
    if isinstance(value, list):
        return " to ".join(map(cell, value))
    if isinstance(value, float):
        return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 3}f}"
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def show_metrics(result: dict[str, Any]) -> None:
    """The few that matter for the kind of task. --json has all."""
    if "labels" in result:
        names = result["headline"]
        columns = ("support", "predicted", "precision", "recall", "f1", *{"binary_macro_f1"} & set(names))
        show([{"label": name, **{key: label[key] for key in columns}} for name, label in result["labels"].items()])
        show([rule | {"then": str(rule["then"]).lower()} for rule in result["rules"]])
        title = f"{result['rows']:,} rows"
        show([{title: name, "value": result[name], "95% interval": result["intervals"][name]} for name in names])
        show(
            [
                {key: group[key] for key in ("group", "rows", *names)}
                | {f"95%: {names[0]}": group["intervals"][names[0]]}
                for group in result.get("groups", ())
            ]
        )
    if coders := result.get("coders"):
        alpha = f"{cell(result['krippendorff_alpha'])} (95%: {cell(coders['alpha_interval'])})"
        print(f"Krippendorff's alpha: {alpha}, for {coders['coders']:,} coders and {coders['texts']:,} shared texts")
        print(f"Texts with a tie, and so no known label: {coders['ties']:,}")
        if "model" in coders:
            sides = {"two coders": coders["among_coders"], "the model and a coder": coders["model"]}
            show([{"on the measured texts": name, **side} for name, side in sides.items()])


def show_shares(result: dict[str, Any]) -> None:
    def line(row: dict[str, Any]) -> dict[str, Any]:
        group = {result["by"]: "(all)" if row["group"] is None else row["group"] or "(blank)"} if result["by"] else {}
        shown = {**{f"{name} ": value for name, value in group.items()}, "label": row["label"], "rows": row["rows"]}
        if not result["corrected"]:
            return shown | {"predicted, uncorrected": f"{row['share']:.1%}"}
        interval = f"{row['low']:.1%} to {row['high']:.1%}"
        numbers = {"predicted": f"{row['predicted_share']:.1%}", "corrected": f"{row['share']:.1%}"}
        return shown | {"coded": row["coded_rows"], **numbers, "95% interval": interval}

    show(list(map(line, result["shares"])))
    if not result["corrected"]:
        print("Uncorrected shares can be far off. Code a sheet from engine sample, and add --coded.")


def show_gain(result: dict[str, Any]) -> None:
    metric = result["metric"]
    if result["wordings"]:
        show([row | {"chosen": "yes" * row["chosen"]} for row in result["wordings"]])
    show(
        [
            {"cross-validated": name, metric: value, "kept": "yes" * (name == result["method"])}
            for name, value in result["methods"].items()
        ]
    )
    names = dict.fromkeys([metric, "macro_f1", "accuracy"])
    show([{"metric": name, **{key: result[key][name] for key in ("before", "cross_validated")}} for name in names])
    if result["gain"] > 0:
        print(f"Cross-validated gain in {metric}: {result['gain']:+.3f} (95%: {cell(result['gain_interval'])})")
    else:
        print("Nothing helped on rows that it had not seen, so the predictions stay as they were.")


def show_changes(result: dict[str, Any]) -> None:
    print(f"The blend changes {result['changed']:,} of {result['sample_rows']:,} sampled predictions.")
    if result["examples"]:
        show(
            [
                {**{key: ", ".join(row[key]) for key in ("before", "after")}, "text": row["text"]}
                for row in result["examples"]
            ]
        )
    print("Without known labels, no gain can be measured. Label some rows, and run engine evaluate with each task.")


def show_bench(result: dict[str, Any]) -> None:
    print(f"{result['model']} on {result['machine']}; {result['rows']:,} rows, {result['labels']:,} labels")
    show([_bench_row(run) for run in result["runs"]])


def show_comparison(result: dict[str, Any]) -> None:
    for side, saved in result["sides"].items():
        print(f"{side}: {saved['model']} on {saved['machine']}")
    runs = sorted(result["runs"], key=lambda run: -run["texts_per_second"])
    bars = ["#" * max(round(BAR * run["texts_per_second"] / runs[0]["texts_per_second"]), 1) for run in runs]
    show([{"": run["side"], **_bench_row(run), "speed": bar} for run, bar in zip(runs, bars, strict=True)])
    if result["ratios"]:
        show(result["ratios"])


def _bench_row(run: dict[str, Any]) -> dict[str, Any]:
    return {
        "setting": " ".join(run[key] for key in ("device", "runtime", "precision", "layout")),
        **{f"{unit}/s": run[f"{unit}_per_second"] for unit in ("texts", "pairs", "tokens")},
        "peak MB": round(run["peak_megabytes"]),
        "card MB": round(run["card_megabytes"]) if run.get("card_megabytes") else "",
        "agreement": f"{run['agreement']:.1%} of {run['compared_texts']:,}" if run["compared_texts"] else "",
        "whole input": str(timedelta(seconds=round(run["projected_seconds"]))),
    }
