"""Summarises a corpus for the user, and warns where it is probably not what they meant."""

import re
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from ..errors import HanError, log, warn
from ..io.schema import LABEL_NAMES, plain
from ..io.tables import Place, list_places
from ..labels.spelling import as_numbers, likely_typos, list_labels, spelling
from ..report.terminal import format_table
from .corpus import Corpus
from .split import Split

_TOTAL = re.compile(r"((grand |sub ?)?totals?|sum|average|count|合计|总计|小计)\W*\d*", re.IGNORECASE)
_MANY_NUMBERS = 15
_MOST_IDS = 50
_LABELS_LISTED = 15
# These labels look like ids and not names: "#12-3", "TK2041", a hash or UUID, or 80 characters of text.
_ID = re.compile(r"^\W*\d[\d\W]*$|\d{4}|[\da-f-]{16}|.{80}")


def check_labels(corpus: Corpus) -> None:
    items = corpus.items
    counts = Counter(label for item in items for label in item.true)
    _check_spellings(corpus.written_forms(), counts)
    if corpus.multi_label and len(counts) > 1 and min(counts.values()) == len(items) > 1:
        warn(
            f"Every row of {corpus.name} has every label. If those are only candidates, and a column such as 'scores' "
            "says which apply, write its lists with commas, as in [0.8, 0.2]. Otherwise check `label_column=`."
        )
    once = {label for label, count in counts.items() if count == 1}
    if len(items) >= 5 and len(once) >= 0.9 * len(items):
        message = "Nearly every row has a label of its own, so the column looks like an id. Check `label_column=`."
        # One example for each label is a fair start, if the labels are names.
        if len(once) > _MOST_IDS and 2 * sum(bool(_ID.search(label)) for label in once) > len(once):
            raise HanError(f"There are {len(once):,} different labels in {items[0].source.name}. {message}")
        return warn(message)
    if len(counts) > _MANY_NUMBERS and (numbers := as_numbers(counts)) and not all(map(float.is_integer, numbers)):
        return warn(
            f"The labels are {len(counts):,} different numbers, so the column looks continuous. "
            "Round them into a few classes, or check `label_column=`."
        )
    others_are_words = len(once) < len(counts) and not as_numbers(counts.keys() - once)
    strays = defaultdict(list)
    for i, item in enumerate(items):
        for label in item.true:
            if label in once and (kind := _kind_of_stray_row(corpus, i, label, others_are_words)):
                strays[kind].append(item)
    for kind, rows in strays.items():
        labels = ", ".join(dict.fromkeys(repr(label) for item in rows for label in item.true))
        places = list_places([item.place for item in rows])
        warn(f"In {rows[0].source.name}, the label {labels} looks like {kind}: {places}. If so, delete the row.")


def _check_spellings(written: dict[str, set[str]], counts: Counter[str]) -> None:
    if merged := [", ".join(map(repr, sorted(forms))) for forms in written.values() if len(forms) > 1]:
        warn(f"These spellings count as one label each: {'; '.join(merged[:20])}. If they differ, rename them.")
    forms = set(counts).union(*written.values())
    for separator in "|;,#\n":
        # "a|b" looks like a list only if "a" or "b" is a label too. A label with a line break always does.
        parts = (part for form in forms if separator in form for part in form.split(separator))
        if any(separator == "\n" or spelling(part) in counts for part in parts):
            warn(f"Some labels look like lists. If they are, use `label_separator={separator!r}`.")
    if typos := list(likely_typos(counts).items()):
        pairs = (f"{rare!r} ({counts[rare]:,}) and {usual!r} ({counts[usual]:,})" for rare, usual in typos[:10])
        warn(f"These labels are nearly the same, but count as different: {'; '.join(pairs)}. Mend any misspelt one.")


def _kind_of_stray_row(corpus: Corpus, row: int, label: str, others_are_words: bool) -> str | None:
    """Return "a total" or "a second header" if a row looks like one, or else None. Only this row has `label`."""
    item = corpus.items[row]
    # A spreadsheet's last row may hold a count, such as "250", under labels that are words.
    is_closing_number = others_are_words and row == len(corpus.items) - 1 and as_numbers([label])
    if is_closing_number or _TOTAL.fullmatch(label) or _TOTAL.fullmatch(corpus.load(item).text):
        return "a total"
    is_name = plain(label) in [*map(plain, item.source.table.columns), *" ".join(LABEL_NAMES).split()]
    # A survey's export has more headers under its first: "How was it?", and then {"ImportId": "QID1"}.
    is_opening_question = row < 2 and label.endswith(("?", "？", "}"))
    return "a second header" if is_name or is_opening_question else None


def suggest_rules(corpus: Corpus) -> None:
    rules = corpus.rules
    numbers = sorted(as_numbers(corpus.labels) or ())
    # Ratings are a few numbers with few gaps: 1 to 5, or 0 to 20, but not 200, 404 and 500.
    are_ratings = 3 <= len(numbers) <= 21 and numbers[-1] - numbers[0] <= 2 * len(numbers)
    if are_ratings and not corpus.multi_label and not rules.metric:
        log.info("If these labels are ratings, `metric='mae'` makes decisions that are nearer the truth.")
    if rules.out_of_scope and not any(map(corpus.is_out_of_scope, corpus.items)):
        labels = list_labels(corpus.labels)
        warn(f"No row has the label {rules.out_of_scope!r}. Check `out_of_scope=`. The labels: {labels}")


def describe_split(corpus: Corpus, split: Split) -> None:
    parts = {part: split.items(corpus, part) for part in ("train", "dev", "test") if part in split.parts}
    counts = {part: Counter(label for item in items for label in item.true) for part, items in parts.items()}
    labels = corpus.named_labels
    rows: list[list[Any]] = [[label, *(counts[part][label] for part in parts)] for label in labels]
    if len(rows) > _LABELS_LISTED:
        rows.sort(key=lambda row: -row[1])
        # The two commonest and the two rarest labels in training stay, and one line sums the rest.
        rows[2:-2] = [[f"({len(rows) - 4:,} more)", *np.sum([row[1:] for row in rows[2:-2]], 0).tolist()]]
    rows.append(["(documents)", *map(len, parts.values())])
    log.info(f"{len(labels)} labels, {'any number' if corpus.multi_label else 'one'} for each document")
    log.info(format_table(["label", *parts], rows))
    repeats, conflicts = find_duplicates(corpus)
    if repeats:
        log.info(f"Duplicates of an earlier text: {list_places(repeats)}")
    if conflicts:
        log.info(f"Duplicates with conflicting labels: {list_places(conflicts)}")
    if untrained := [label for label in labels if not counts["train"][label]]:
        warn(f"No training example has these labels: {list_labels(untrained)}")


def find_duplicates(corpus: Corpus) -> tuple[list[Place], list[Place]]:
    """Return the places of the rows that repeat an earlier text, and of those whose copies have other labels."""
    by_text = defaultdict(list)
    for item in corpus.items:
        by_text[item.fingerprint].append(item)
    repeated = [copies for copies in by_text.values() if len(copies) > 1]
    repeats = [item.place for copies in repeated for item in copies[1:]]
    conflicts = [item.place for copies in repeated if len({item.true for item in copies}) > 1 for item in copies]
    return repeats, conflicts
