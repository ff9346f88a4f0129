"""How one source is read. It is settled once, shown, stored with the model, and binding afterwards."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..errors import HanError, warn
from ..labels.columns import LEVEL_SEPARATOR, Layout, find_layout, join_cells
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
    """Empty when labels are not needed."""
    options: ReadOptions
    """The separators, the encoding and the rest, as the user or the model gave them."""
    layout: Layout = "one"
    level_separator: str | None = None

    def __str__(self) -> str:
        text, labels = (", ".join(map(repr, names)) for names in (self.text, self.labels))
        return f"text from {text}, labels from {labels}" + " as the levels of a tree" * (self.layout == "levels")

    def label_cell(self, fields: dict[str, Any]) -> Any:
        if self.layout == "one":
            return fields.get(self.labels[0])
        return join_cells(self.layout, {name: fields.get(name) for name in self.labels}, self.level_separator)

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


def _twins(names: list[str], name: str) -> list[str]:
    """Columns that have one name in the file."""
    return [other for other in names if re.fullmatch(rf"{re.escape(name)}( \(\d+\))?", other)]


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:40])


def settle_schema(source: str, table: Table, sample: list[Row], options: ReadOptions, labelled: bool) -> Schema:
    """What the user names is read in silence. A guess that passes over a rival is a warning."""
    names, cells = table.columns, {name: [row.fields.get(name) for row in sample] for name in table.columns}
    listing = f"Its columns are: {_quoted(names)}."

    def named(what: str, has_usual: bool) -> list[str]:
        """The columns that the user names, or else the model's if they are there."""
        given, remembered = (getattr(own, f"{what}_column", ()) for own in (options, options.remembered))
        found = [column_named(names, wanted, bool(given) or not has_usual) for wanted in given or remembered]
        missing = [wanted for wanted, name in zip(given or remembered, found) if name is None]
        if given and missing:
            raise HanError(
                f"No single column of {source} is named {missing[0]!r}. {listing} Use `{what}_column=`.{table.advice}"
            )
        present = [name for name in found if name]
        if what == "text" and present and missing and names not in (present[:1], ["text", "label"], ["text", "cats"]):
            problem = f"The model reads {_quoted(remembered)}, but {source} lacks {_quoted(missing)}. {listing}"
            if present != ["text"]:
                raise HanError(f"{problem} Add what is missing, or to read only the rest, use `text_column=`.")
            warn(f"{problem} If 'text' holds them all, say so with `text_column='text'`.")
        return [] if missing else present

    def unclear(what: str, usual: list[str]) -> HanError:
        kind = NoLabelColumn if what == "label" and not usual else HanError
        advice = "" if usual else _advice_without_header(table, sample, labelled) + table.advice
        return kind(f"It is unclear which column of {source} holds the {what}. {listing} Use `{what}_column=`.{advice}")

    usual = [table.text] if table.text else names if names == ["column 1"] else _tier(names, TEXT_NAMES)
    if text := named("text", bool(usual)):
        rivals = [twin for name in text for twin in _twins(names, name) if twin not in text]
    elif len(text := usual) != 1:
        raise unclear("text", usual)
    else:
        rivals = [name for name in names if name not in text and _could_be_text(name, cells[name], cells[text[0]])]
    if rivals:
        warn(
            f"The text of {source} is read from {_quoted(text)}, and not from {_quoted(rivals)}. "
            "Choose with `text_column=`, which can name several columns to join."
        )
    if not labelled:
        return Schema(text, [], options)

    others = [name for name in names if name not in text]
    usual = [table.label] if table.label else _usual_labels(others)
    if labels := named("label", bool(usual)):
        labels = list(dict.fromkeys(twin for name in labels for twin in _twins(names, name)))
    else:
        flags = [name for name in others if _holds_flags(cells[name])]
        labels = usual or (flags if len(flags) > 1 else [])
        if not labels or len(usual) > 1 and len({plain(name).rstrip("0123456789") for name in usual}) > 1:
            raise unclear("label", usual)
        if rivals := [
            n for n in (table.rivals if table.label else _rival_labels(others, labels, flags)) if n not in labels
        ]:
            warn(
                f"The labels of {source} are read from {_quoted(labels)}, and not from {_quoted(rivals)}. "
                "Choose with `label_column=`."
            )
    if len(labels) == 1:
        return Schema(text, labels, options, "one", table.level_separator)
    is_list = options.multi_label or len(set(map(plain, labels))) == 1
    layout = find_layout(
        list(zip(*map(cells.__getitem__, labels))), is_tree=bool(options.level_separator), is_list=is_list
    )
    if layout is None:
        raise HanError(
            f"The columns {_quoted(labels)} of {source} hold unrelated labels. Train one model for each, with one "
            "`label_column=`, and join them with nlp.add_pipe('textcat', name='second', source=second_model). "
            "If they are a tree's levels, use `level_separator='>'`; if they are one list, `multi_label=True`."
        )
    return Schema(
        text, labels, options, layout, options.level_separator or LEVEL_SEPARATOR if layout == "levels" else None
    )


def _usual_labels(names: list[str]) -> list[str]:
    """`cats` without `predicted` is what is left of a model's output, once a person has put labels beside it."""
    found = _tier(names, LABEL_NAMES)
    if found == ["cats"] and "predicted" not in names:
        return _tier(names, LABEL_NAMES[1:]) or found
    numbered = [name for name in names if _tier([plain(name).rstrip("0123456789")], LABEL_NAMES[1:3])]
    return found or (numbered if len(numbered) > 1 else [])


def _rival_labels(names: list[str], chosen: list[str], flags: list[str]) -> list[str]:
    may_be_a_class = chosen[0] in flags and not _tier(chosen, LABEL_NAMES[:2])
    return [
        name
        for name in names
        if _tier([name], LABEL_NAMES) or may_be_a_class and name in flags or name == "predicted" and chosen == ["cats"]
    ]


def _could_be_text(name: str, cells: list[Any], chosen: list[Any]) -> bool:
    """By its name, or because it holds more words than the chosen column does, and seldom the same ones."""

    def words(cells: list[Any]) -> int:
        texts = (cell[:500] for cell in cells[:100] if isinstance(cell, str) and not cell.startswith(("[", "{")))
        return sum(len(re.findall(r"[\u4e00-\u9fff]|(?<!\S)[^\W\d_]{2,}\b(?![-_./:]\w)", text)) for text in texts)

    if not words(cells) or cells == chosen:
        return False
    return (
        bool(_tier([name], TEXT_NAMES)) or words(cells) > words(chosen) and 2 * len(set(map(str, cells))) > len(cells)
    )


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
