"""Warnings about a corpus that can be read, but is probably not what its owner meant."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module

from ..errors import HanError, log, warn
from ..io.records import list_places
from ..io.schema import LABEL_NAMES, plain
from ..labels.rules import Rules
from ..labels.spelling import as_numbers, list_labels
from .corpus_summary import Item

_HAN_SCRIPT, _KANA = re.compile("[\u4e00-\u9fff]"), re.compile("[\u3040-\u30ff]")
_ERROR_CELL = re.compile(r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|ERROR!)|Err:\d+", re.IGNORECASE)
_TOTAL = re.compile(r"((grand |sub ?)?totals?|sum|average|count|合计|总计|小计)\W*\d*", re.IGNORECASE)
_MANY_NUMBERS, _MOST_IDS = 15, 50
_LANGUAGES = ("de", "fr", "es", "it", "pt", "nl", "pl", "sv", "da", "cs", "ro", "tr", "id", "ru", "uk", "ar")
_ID = re.compile(r"^\W*\d[\d\W]*$|\d{4}|[\da-f-]{16}|.{80}")


def check_script(lang: str, texts: Sequence[str]) -> None:
    sample = "".join(text[:500] for text in texts)
    han, kana = len(_HAN_SCRIPT.findall(sample)), len(_KANA.findall(sample))
    name, code = ("Japanese", "ja") if kana > 0.1 * (han + kana) else ("Chinese", "zh")
    if han + kana > 0.2 * len(sample) and lang not in (code, "ja"):
        warn(f"The text looks {name}, but the language is '{lang}'. Use `lang='{code}'`.")


def check_english(texts: Sequence[str]) -> None:
    """The default encoders for English read no other language. spaCy's lists of stop words tell which it is."""
    words = re.findall(r"[^\W\d_]+", " ".join(text[:500] for text in texts).lower())

    def share(lang: str) -> float:
        return sum(map(import_module(f"spacy.lang.{lang}.stop_words").STOP_WORDS.__contains__, words)) / len(words)

    if not words or (english := share("en")) > 0.3:
        return
    best = max(_LANGUAGES, key=share)
    is_known = share(best) > max(0.15, 1.5 * english)
    if is_known or 2 * sum(map(str.isascii, words)) < len(words) and not _HAN_SCRIPT.search("".join(words)):
        flag = f"`lang='{best}'`" if is_known else "`lang=`"
        warn(f"The text does not look English, but English encoders will read it. Give its language: {flag}.")


def check_labels(items: Sequence[Item], text_of: Callable[[Item], str], written: Mapping[str, set[str]]) -> None:
    counts = Counter(label for item in items for label in item.true)
    if merged := [", ".join(map(repr, sorted(forms))) for forms in written.values() if len(forms) > 1]:
        warn(f"These spellings count as one label each: {'; '.join(merged[:20])}. If they differ, rename them.")
    for separator in "|;,#":
        if any(separator in label and {p.strip() for p in label.split(separator)} & counts.keys() for label in counts):
            warn(f"Some labels look like lists. If they are, use `label_separator='{separator}'`.")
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
    are_words = not as_numbers(counts.keys() - once or ["none"])
    odd = {}
    for i, item in enumerate(items):
        for label in item.true:
            if _ERROR_CELL.fullmatch(label):
                odd[i] = "an error cell"
            elif label not in once:
                continue
            elif (
                _TOTAL.fullmatch(label)
                or _TOTAL.fullmatch(text_of(item))
                or are_words
                and len(once) < len(counts)
                and as_numbers([label])
                and i == len(items) - 1
            ):
                odd[i] = "a total"
            elif (
                plain(label) in map(plain, item.source.table.columns)
                or plain(label) in " ".join(LABEL_NAMES).split()
                or i < 2
                and label.endswith(("?", "？", "}"))
            ):
                odd[i] = "a second header"
    for kind in dict.fromkeys(odd.values()):
        rows = [items[i] for i in odd if odd[i] == kind]
        labels = ", ".join(dict.fromkeys(repr(label) for item in rows for label in item.true))
        places = list_places([item.place for item in rows])
        warn(f"In {rows[0].source.name}, the label {labels} looks like {kind}: {places}. If so, delete the row.")


def suggest_rules(labels: Sequence[str], rules: Rules, exclusive: bool, has_outside: bool) -> None:
    numbers = sorted(as_numbers(labels) or ())
    if exclusive and not rules.metric and 3 <= len(numbers) <= 21 and numbers[-1] - numbers[0] <= 2 * len(numbers):
        log.info("If these labels are ratings, `metric='mae'` makes decisions that are nearer the truth.")
    if rules.out_of_scope and not has_outside:
        warn(f"No row has the label {rules.out_of_scope!r}. Check `out_of_scope=`. The labels: {list_labels(labels)}")
