"""Which columns hold the text and the labels."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..errors import HanError
from .labels import as_flag, spelling
from .options import ReadOptions
from .tables import Row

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


def _tiers(given: Sequence[str], remembered: Sequence[str], usual: Sequence[str]) -> list[str]:
    return [" ".join(map(plain, given))] if given else [" ".join(map(plain, remembered)), *usual]


def text_names(names: Sequence[Any], options: ReadOptions) -> list[Any]:
    return _tier(names, _tiers(options.text_column, (options.remembered or options).text_column, TEXT_NAMES))


def label_names(names: Sequence[Any], options: ReadOptions) -> list[Any]:
    return _tier(names, _tiers(options.label_column, (options.remembered or options).label_column, LABEL_NAMES))


def find_columns(source: str, names: list[str], sample: list[Row], options: ReadOptions, labelled: bool) -> Columns:
    listing = "Its columns are: " + ", ".join(repr(name[:40]) for name in names) + "."

    def named(wanted: str) -> str | None:
        matches = [wanted] if wanted in names else [name for name in names if plain(name) == plain(wanted)]
        return matches[0] if len(matches) == 1 else None

    def chosen(keyword: str) -> list[Any]:
        """The columns that the user names, or else the model's if they are all there."""
        for wanted in getattr(options, keyword):
            if named(wanted) is None:
                raise HanError(f"No single column of {source} is named {wanted!r}. {listing} Use `{keyword}=`.")
        found = list(map(named, getattr(options, keyword) or getattr(options.remembered, keyword, ())))
        return [] if None in found else found

    def usual(matches: list[str], what: str) -> list[str]:
        if len(matches) != 1:
            kind = NoLabelColumn if what == "label" and not matches else HanError
            raise kind(f"It is unclear which column of {source} holds the {what}. {listing} Use `{what}_column=`.")
        return matches

    text = chosen("text_column") or usual(_tier(names, TEXT_NAMES), "text")
    if not labelled:
        return Columns(text, [])
    if labels := chosen("label_column"):
        return Columns(text, labels)
    others = [name for name in names if name not in text]
    matches = _tier(others, LABEL_NAMES)
    if not matches:
        flags = [name for name in others if _holds_flags([row.fields.get(name) for row in sample])]
        if len(flags) > 1:
            return Columns(text, flags)
    return Columns(text, usual(matches, "label"))


def _holds_flags(cells: list[Any]) -> bool:
    filled = [cell for cell in cells if spelling(cell)]
    return bool(filled) and all(as_flag(cell) is not None for cell in filled)
