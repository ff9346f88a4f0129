"""Which columns hold the text and the labels."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import HanError
from .labels import as_flag
from .tables import ReadOptions, Row

# In tiers: a name in an earlier tier wins, and two names in one tier leave the choice to the user.
TEXT_NAMES = (
    "text texts 文本",
    "review reviewtext reviewbody content body comment commenttext message document sentence description "
    "article abstract tweet ticket tickettext feedback utterance question query "
    "内容 评论 正文 评论内容 评价内容 文本内容 句子 描述 摘要 问题",
    "title subject headline summary 标题",
)
LABEL_NAMES = (
    "cats accept",
    "label labels 标签",
    "category categories class classes target sentiment topic topics tag tags intent polarity "
    "类别 分类 类型 情感 主题 意图",
    "rating stars score 评分 星级",
)


class NoLabelColumn(HanError):
    pass


class Columns(NamedTuple):
    text: list[str]
    labels: list[str]
    """One column of labels, or several of 0 and 1. Empty when labels are not needed."""


def plain(name: Any) -> str:
    """A column's name without case, spacing, or the number that tells its twins apart."""
    return re.sub(r" \(\d+\)$|[\W_]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def _tier(names: Sequence[Any], tiers: Sequence[str]) -> list[Any]:
    matches = ([name for name in names if plain(name) in tier.split()] for tier in tiers)
    return next(filter(None, matches), [])


def text_names(names: Sequence[Any], options: ReadOptions) -> list[Any]:
    return _tier(names, [" ".join(map(plain, options.text_columns))] if options.text_columns else TEXT_NAMES)


def label_names(names: Sequence[Any], options: ReadOptions) -> list[Any]:
    return _tier(names, [" ".join(map(plain, options.label_columns))] if options.label_columns else LABEL_NAMES)


def find_columns(path: Path, names: list[str], sample: list[Row], options: ReadOptions, labelled: bool) -> Columns:
    listing = "Its columns are: " + ", ".join(repr(name[:40]) for name in names) + "."

    def given(wanted: str, flag: str) -> str:
        matches = [wanted] if wanted in names else [name for name in names if plain(name) == plain(wanted)]
        if len(matches) != 1:
            raise HanError(f"{path} has no single column named {wanted!r}. {listing} Give one with {flag}.")
        return matches[0]

    def usual(matches: list[str], what: str) -> list[str]:
        if len(matches) != 1:
            kind = NoLabelColumn if what == "label" and not matches else HanError
            raise kind(f"It is unclear which column of {path} holds the {what}. {listing} Use --{what}-column.")
        return matches

    text = [given(name, "--text-column") for name in options.text_columns] or usual(text_names(names, options), "text")
    if not labelled:
        return Columns(text, [])
    if options.label_columns:
        return Columns(text, [given(name, "--label-column") for name in options.label_columns])
    others = [name for name in names if name not in text]
    matches = label_names(others, options)
    if not matches:
        flags = [name for name in others if _holds_flags([row.fields.get(name) for row in sample])]
        if len(flags) > 1:
            return Columns(text, flags)
    return Columns(text, usual(matches, "label"))


def _holds_flags(cells: list[Any]) -> bool:
    filled = [cell for cell in cells if cell not in (None, "")]
    return bool(filled) and all(as_flag(cell) is not None for cell in filled)
