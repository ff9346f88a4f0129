"""How one source is read. It is settled once, shown, stored with the model, and binding afterwards."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..errors import HanError, warn
from ..labels.spelling import as_flag, as_numbers, spelling
from .options import ReadOptions
from .tables import Row, Table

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
    "annotation",
)


class NoLabelColumn(HanError):
    pass


class Schema(NamedTuple):
    text: list[str]
    labels: list[str]
    """One column of labels, or several of 0 and 1. Empty when labels are not needed."""
    options: ReadOptions
    """The separators, the encoding and the rest, as the user or the model gave them."""

    def __str__(self) -> str:
        text, labels = (", ".join(map(repr, names)) for names in (self.text, self.labels))
        return f"text from {text}, labels from {labels}"

    def keywords(self) -> dict[str, Any]:
        """What a model stores, and `ReadOptions.remembering` takes."""
        return self.options.keywords()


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


def column_named(names: list[str], wanted: str, by_position: bool = True) -> str | None:
    matches = [wanted] if wanted in names else [name for name in names if plain(name) == plain(wanted)]
    if not matches and by_position and wanted in map(str, range(1, len(names) + 1)):
        return names[int(wanted) - 1]
    return matches[0] if len(matches) == 1 else None


def settle_schema(source: str, table: Table, sample: list[Row], options: ReadOptions, labelled: bool) -> Schema:
    names = table.columns
    listing = "Its columns are: " + ", ".join(repr(name[:40]) for name in names[:40]) + "."

    def choose(what: str, settled: str | None, usual: list[str]) -> list[Any]:
        """The columns that the user names; the model's, if they are all there; the format's; or the usual ones."""
        given, remembered = (getattr(own, f"{what}_column", ()) for own in (options, options.remembered))
        for wanted in given:
            if column_named(names, wanted) is None:
                raise HanError(f"No single column of {source} is named {wanted!r}. {listing} Use `{what}_column=`.")
        found = [column_named(names, wanted, bool(given) or not usual) for wanted in given or remembered]
        if found and None not in found:
            return found
        if settled or len(usual) == 1:
            return [settled] if settled else usual
        if what == "label" and not usual:
            flags = [name for name in names if name not in text and _holds_flags([r.fields.get(name) for r in sample])]
            if len(flags) > 1:
                return flags
        kind = NoLabelColumn if what == "label" and not usual else HanError
        cure = f"Use `{what}_column=`." + (_advice_without_header(table, sample, labelled) if not usual else "")
        raise kind(f"It is unclear which column of {source} holds the {what}. {listing} {cure}")

    text = choose("text", table.text, names if names == ["column 1"] else _tier(names, TEXT_NAMES))
    if not labelled:
        return Schema(text, [], options)
    others = [name for name in names if name not in text]
    labels = choose("label", table.label, _tier(others, LABEL_NAMES))
    if (
        labels == ["cats"]
        and "predicted" in names
        and not options.label_column
        and (own := _tier(others, LABEL_NAMES[1:]))
    ):
        warn(f"The labels of {source} are read from 'cats', which a model wrote. For {own[0]!r}, give `label_column=`.")
    return Schema(text, labels, options)


def _advice_without_header(table: Table, sample: list[Row], labelled: bool) -> str:
    """Labels have the fewest different values, and texts are no numbers."""
    if (
        not table.has_header
        or _tier(table.columns, [*TEXT_NAMES, *LABEL_NAMES])
        and len(max(table.columns, key=len)) < 20
    ):
        return ""
    columns = [[spelling(row.fields[name]) for row in sample] for name in table.columns]
    label = min(range(len(columns)), key=lambda i: len(set(columns[i]))) if labelled and len(columns) > 1 else None
    texts = [i for i, cells in enumerate(columns) if i != label and not as_numbers(filter(None, cells))]
    flags = [f"`label_column={label + 1}`"] if label is not None else []
    flags += [f"`text_column={i + 1}`" for i in texts]
    return f" If its first row is data, use `no_header=True` {' '.join(flags)}."


def _holds_flags(cells: list[Any]) -> bool:
    filled = [cell for cell in cells if spelling(cell)]
    return bool(filled) and all(as_flag(cell) is not None for cell in filled)
