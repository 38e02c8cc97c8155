"""Patterns and keywords: what they find, and that they always end."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import Rule, Task

LETTERS = "aAbiIİıkKsſé²½٣_-\n \x1c\u00a0\u0301कि中{}[]:<=1e"
atoms = st.sampled_from(
    [
        *map(re.escape, LETTERS),
        *r". \w \W \d \D \s \S [a-k] [^a] [^\W\d] [\s\W] [^\Sa]".split(),  # noqa: SIM905
        *r"[[:alpha:]] [a&&b] a{e} a{e<=1} (a|b)\1 (a)?(?(1)b|k)".split(),  # noqa: SIM905
    ]
)
anchors = st.sampled_from(["^", "$", r"\A", r"\Z", r"\b", r"\B", r"(?<=\w)", r"(?<!a)"])
repeats = st.sampled_from(["", "", "*", "+", "?", "*?", "{2}", "{,2}", "++"])
groups = st.sampled_from(["({})", "(?:{})", "(?i:{})", "(?s:{})", "(?>{})", "(?={})", "(?!{})", "{}|b"])
patterns = st.recursive(
    st.builds(str.__add__, atoms, repeats) | anchors,
    lambda inner: (
        st.builds(str.__add__, inner, inner)
        | st.builds(lambda group, body, repeat: group.format(body) + repeat, groups, inner, repeats)
    ),
    max_leaves=5,
)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@settings(max_examples=1000)
@given(st.sampled_from(["", "(?i)", "(?m)", "(?s)", "(?a)", "(?x)"]), patterns)
def test_a_pattern_means_what_it_does_in_python(flags, pattern):
    try:
        theirs = re.compile(flags + pattern)
    except re.error:
        return
    random, rule = np.random.default_rng(0), Rule("rule", True, flags + pattern)
    for text in [*LETTERS, "a{e}", "aa", *("".join(random.choice(list(LETTERS), 4)) for _ in range(30))]:
        assert rule.fits(text) == bool(theirs.search(text)), text


@pytest.mark.parametrize("pattern", [".*refund.*", "(.*)refund", r"(?is)(.+refund|\w+ money back)"])
def test_a_leading_wildcard_costs_nothing_on_a_long_text(pattern):
    rule, text = Rule("rule", True, pattern), "word " * 100_000
    assert (rule.fits(text), rule.fits(f"{text}\na refund")) == (False, True)


def test_a_pattern_that_would_hang_names_its_rule_and_row(cli, model, tmp_path):
    (tmp_path / "task.yaml").write_text(
        "labels:\n  a:\n    rules: [{name: slow, matches: '^(a|aa|(a))+\\2?b?$', then: true}]"
    )
    (tmp_path / "in.txt").write_text(f"fine\n\n{'a' * 80}!\n")
    run = cli("classify", "in.txt", "--model", model)
    assert (run.status, "Row 3: The pattern of the rule 'slow' takes too long" in run.err) == (2, True)


def test_nested_repeats_end_one_way_or_the_other(cli, model, inputs):
    run = cli(
        "classify", inputs / "slow-pattern.csv", "--task", inputs / "slow-pattern.yaml", "--model", model, "-o", "-"
    )
    assert '"question":"model"' in run.out or "Row 1: The pattern of the rule 'q'" in run.err


def test_keywords_fire_in_scripts_without_spaces(inputs):
    task = Task.load(inputs / "keywords.yaml")
    (rule,) = task.labels[0].rules
    texts = [line.partition(",")[2] for line in (inputs / "keywords.csv").read_text().splitlines()[1:]]
    assert list(map(rule.fits, texts)) == [True, True, True, True, False]
    assert list(map(rule.fits, ["我要refund了", "2退款3", "refunds", "ខ្ញុំចង់refundវិញ"])) == [True, True, False, True]
