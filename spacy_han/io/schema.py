"""The schema, which says how one source is read. It is settled once, shown, and stored with the model."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from ..errors import HanError, warn
from ..labels.columns import LEVEL_SEPARATOR, Layout, find_layout, join_cells
from ..labels.spelling import list_labels
from .column_contents import advice_without_header, count_words, holds_flags, holds_numbers, seldom_repeats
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
    "cats inputcats accept",
    "label labels 标签",
    "category categories class classes target sentiment topic topics tag tags intent polarity "
    "类别 分类 类型 情感 主题 意图",
    "rating stars score 评分 星级",
    "annotation",
)


class NoLabelColumn(HanError):
    pass


class Schema(NamedTuple):
    """The columns and settings by which a source is read.

    A model stores the schema of its training data, and reads other data by it wherever that fits.
    """

    text: Sequence[str]
    labels: Sequence[str] = ()
    """The label columns. There are none when labels are not needed."""
    layout: Layout | None = None
    """The way in which several label columns relate to each other."""
    level_separator: str | None = None
    label_separator: str | None = None
    label_names: Mapping[str, str] = {}
    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    """The separator between columns, if the user had to name it."""
    no_header: bool = False
    date: str | None = None
    """The date column by which rows were held out."""
    group: str | None = None
    """The group column by which rows were held out."""
    features: Sequence[str] = ()
    weight: str | None = None
    quote: str | None = None

    def __str__(self) -> str:
        return f"text from {_quoted(self.text)}, labels from {_quoted(self.labels)}" + (
            " as the levels of a tree" if self.layout == "levels" else ""
        )

    def label_cell(self, fields: dict[str, Any]) -> Any:
        if self.layout is None:
            return fields.get(self.labels[0])
        return join_cells(self.layout, {name: fields.get(name) for name in self.labels}, self.level_separator)

    def as_options(self, given: ReadOptions) -> ReadOptions:
        """Return options for a file that is laid out as this schema's was. Those that are `given` take priority."""
        return replace(
            given,
            text_column=given.text_column or tuple(self.text),
            label_column=given.label_column or tuple(self.labels),
            sheet=given.sheet or self.sheet,
            separator=given.separator or self.separator,
            quote=given.quote or self.quote,
            no_header=given.no_header or self.no_header,
        )


@lru_cache(maxsize=4096, typed=True)
def plain(name: Any) -> str:
    """Return a column's name without case, spacing, punctuation, or the number that tells its twins apart."""
    return re.sub(r" \(\d+\)$|[\W_]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def words_of_name(name: str) -> list[str]:
    """Return a name's words in lower case, which are the same for `createdAt`, `created_at` and `Created at`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _tier(names: Sequence[Any], tiers: Sequence[str]) -> list[Any]:
    """Return the names that are in the first tier that has any of them. A tier is a string such as "label labels"."""
    matches = ([name for name in names if plain(name) in tier.split()] for tier in tiers)
    return next(filter(None, matches), [])


def _tiers(given: Sequence[str], usual: Sequence[str]) -> Sequence[str]:
    """Return the names that the user gave as the only tier, or else the usual tiers."""
    return [" ".join(map(plain, given))] if given else usual


def text_names(names: Sequence[Any], options: ReadOptions) -> list[Any]:
    return _tier(names, _tiers(options.text_column, TEXT_NAMES))


def label_names(names: Sequence[Any], options: ReadOptions) -> list[Any]:
    return _tier(names, _tiers(options.label_column, LABEL_NAMES))


def column_named(names: list[str], wanted: str, by_position: bool = True) -> str | None:
    """Return the one column that is called `wanted` in any case and spacing. `discount %` is not `discount €`.

    With `by_position`, a number such as "2" that is no column's name means the second column.
    """
    if wanted in names:
        return wanted
    alike = [name for name in names if plain(name) == plain(wanted)]
    matches = [name for name in alike if _symbols(name) == _symbols(wanted)]
    matches = matches or [name for name in alike if not (_symbols(name) and _symbols(wanted))]
    if not alike and by_position and wanted in map(str, range(1, len(names) + 1)):
        return names[int(wanted) - 1]
    return matches[0] if len(matches) == 1 else None


def _symbols(name: str) -> set[str]:
    return {character for character in name if character in "%#" or unicodedata.category(character)[0] == "S"}


def match_columns(names: list[str], wanted: Sequence[str], by_position: bool = False) -> dict[str, str]:
    """Return the column for each of the `wanted` names that has one. A column that is wanted serves no other name."""
    matches = {name: column_named(names, name, by_position) for name in wanted}
    return {name: column for name, column in matches.items() if column and (column == name or column not in wanted)}


def _twins(names: list[str], name: str) -> list[str]:
    """Return the columns that have this name in the file: `name`, `name (2)` and so on."""
    return [other for other in names if re.fullmatch(rf"{re.escape(name)}( \(\d+\))?", other)]


def _quoted(names: Sequence[str]) -> str:
    return list_labels([repr(name[:40]) for name in names], most=40)


def list_columns(names: Sequence[str]) -> str:
    return f"Its columns are: {_quoted(names)}."


def settle_schema(
    source: str, table: Table, sample: list[Row], options: ReadOptions, known: Schema | None, *, labelled: bool
) -> Schema:
    """Return a source's schema, with the columns that the user names, or else those of `known`, or else a guess.

    A guess that passes over a rival column gives a warning.
    """
    known = known or Schema(())
    columns = _Columns(source, table, sample, labelled)
    text = columns.choose_text(options.text_column, known.text)
    features = filter(None, (column_named(table.columns, name) for name in options.feature_column))
    labels = columns.choose_labels(options.label_column, known.labels, [*text, *features]) if labelled else []
    layout = known.layout if labels == list(known.labels) else None
    if len(labels) > 1 and (layout is None or options.level_separator):
        layout = columns.find_layout(labels, options)
    return Schema(
        text,
        labels,
        layout,
        level_separator=(options.level_separator or LEVEL_SEPARATOR) if layout == "levels" else table.level_separator,
        label_separator=options.label_separator,
        label_names={**known.label_names, **options.label_names},
        encoding=options.encoding or options.other_encoding,
        sheet=table.sheet,
        separator=options.separator,
        quote=options.quote,
        no_header=options.no_header,
        group=known.group and column_named(table.columns, known.group, by_position=False),
        features=columns.choose_features(options.feature_column, [*text, *labels]),
        weight=next(
            iter(columns.given("weight", [options.weight_column] if options.weight_column and labelled else [])), None
        ),
    )


class _Columns:
    """A table's columns and their first cells, from which the text, labels and features are chosen."""

    def __init__(self, source: str, table: Table, sample: list[Row], labelled: bool) -> None:
        self.source = source
        self.table = table
        self.sample = sample
        self.labelled = labelled
        self.names = table.columns
        self.cells = {name: [row.fields.get(name) for row in sample] for name in self.names}
        self.listing = list_columns(self.names)

    def choose_text(self, given: Sequence[str], known: Sequence[str]) -> list[str]:
        # `usual` has the candidates if nobody names a column: the one that the format settles, a lone unnamed
        # one, or those with the best names for a text. A column of numbers counts only as a last resort.
        named = [name for name in self.names if _tier([name], TEXT_NAMES)]
        worded = [name for name in named if not self._is_no_text(name)]
        usual = self.names if self.names == ["column 1"] else _tier(worded or named, TEXT_NAMES)
        usual = [self.table.text] if self.table.text else usual
        if text := self.given("text", given) or self._known_text(known, by_position=not usual):
            rivals = [twin for name in text for twin in _twins(self.names, name) if twin not in text]
        elif len(usual) == 1:
            text = usual
            others = (name for name in self.names if name not in text)
            rivals = [name for name in others if _could_be_text(name, self.cells[name], self.cells[text[0]])]
        else:
            raise self._unclear("text", usual)
        if all(map(self._is_no_text, text)):
            raise HanError(
                f"The column {_quoted(text)} of {self.source} holds numbers, and no text. {self.listing} "
                "Name the text with `text_column=`."
            )
        if rivals:
            warn(
                f"The text of {self.source} is read from {_quoted(text)}, and not from {_quoted(rivals)}. "
                "Choose with `text_column=`, which can name several columns to join."
            )
        return text

    def _is_no_text(self, name: str) -> bool:
        """Return whether a column holds only numbers, and so cannot be the text.

        A few texts to score may all happen to be numbers. So in unlabelled data, a column is ruled out only if it is
        not named "text" and another column has words.
        """
        if not self.labelled and name == "text" or not holds_numbers(self.cells[name]):
            return False
        return self.labelled or any(map(count_words, self.cells.values()))

    def choose_labels(self, given: Sequence[str], known: Sequence[str], taken: Sequence[str]) -> list[str]:
        others = [name for name in self.names if name not in (*taken, self.table.scores)]
        usual = [self.table.label] if self.table.label else _usual_labels(others)
        # A known "cats" is not carried over, since here that column may hold a model's scores.
        present = [name for name in self._present(known, by_position=not usual) if name != "cats"]
        if named := self.given("label", given) or (present if len(present) == len(known) else []):
            return list(dict.fromkeys(twin for name in named for twin in _twins(self.names, name)))
        flags = [name for name in others if holds_flags(self.cells[name])]
        labels = usual or (flags if len(flags) > 1 else []) or list(filter(None, [self.table.scores]))
        # "label1" and "label2" belong together, but "topic" and "intent" leave the choice to the user.
        if not labels or len({plain(name).rstrip("0123456789") for name in usual}) > 1:
            raise self._unclear("label", usual)
        rivals = self.table.rivals if self.table.label else _rival_labels(others, labels, flags)
        if passed_over := [name for name in rivals if name not in labels]:
            warn(
                f"The labels of {self.source} are read from {_quoted(labels)}, and not from {_quoted(passed_over)}. "
                "Choose with `label_column=`."
            )
        return labels

    def choose_features(self, wanted: Sequence[str], taken: Sequence[str]) -> list[str]:
        """Return the `wanted` feature columns, or else those that the rows carry themselves, as Docs do."""
        carried = list(dict.fromkeys(name for row in self.sample for name in row.columns or ()))
        names = match_columns(carried or self.names, wanted, by_position=True)
        if lacking := [name for name in wanted if name not in names]:
            raise HanError(
                f"{self.source} lacks these feature columns: {_quoted(lacking)}. "
                f"{list_columns(carried or self.names)} Add them, with their values. "
                "If you are training, check `feature_column=`."
            )
        if not carried and (both := [name for name in taken if name in names.values()]):
            raise HanError(
                f"{_quoted(both)} holds the text or the labels of {self.source}. Name another `feature_column=`."
            )
        return list(dict.fromkeys(names.values())) or carried

    def find_layout(self, labels: list[str], options: ReadOptions) -> Layout:
        # Columns that repeat one name, such as "tag" and "tag (2)", hold one list.
        is_list = options.multi_label or len(set(map(plain, labels))) == 1
        layout = find_layout(
            [self.cells[name] for name in labels], is_tree=bool(options.level_separator), is_list=is_list
        )
        if layout is None:
            raise HanError(
                f"The columns {_quoted(labels)} of {self.source} hold unrelated labels. Train one model for each, with "
                "one `label_column=`, and join them with nlp.add_pipe('textcat', name='second', source=second_model). "
                "If they are a tree's levels, use `level_separator='>'`; if they are one list, `multi_label=True`."
            )
        return layout

    def _present(self, wanted: Sequence[str], by_position: bool = True) -> list[str]:
        return [column for name in wanted if (column := column_named(self.names, name, by_position))]

    def given(self, role: str, wanted: Sequence[str]) -> list[str]:
        """Return the columns that the user named for a role such as "text", or raise an error if one is absent."""
        for name in wanted:
            if not self._present([name]):
                raise HanError(
                    f"No single column of {self.source} is named {name!r}. {self.listing} "
                    f"Use `{role}_column=`.{self.table.advice}"
                )
        return self._present(wanted)

    def _known_text(self, known: Sequence[str], by_position: bool) -> list[str]:
        """Return all the known schema's text columns, or none. A table of bare texts is taken to have them joined."""
        if self.names == ["text", "label"]:  # Pairs get these names, whatever they hold.
            return []
        present = self._present(known, by_position)
        missing = [name for name in known if not self._present([name], by_position)]
        # A table of bare texts has just one column, or the "text" and "cats" of Docs.
        if present and missing and self.names not in (present[:1], ["text", "cats"]):
            problem = f"The model reads {_quoted(known)}, but {self.source} lacks {_quoted(missing)}. {self.listing}"
            if present != ["text"]:
                raise HanError(f"{problem} Add what is missing, or to read only the rest, use `text_column=`.")
            warn(f"{problem} If 'text' holds them all, say so with `text_column='text'`.")
        return [] if missing else present

    def _unclear(self, role: str, usual: list[str]) -> HanError:
        kind = NoLabelColumn if role == "label" and not usual else HanError
        # The first row is surely a header if it has a known name, and all of its cells are short.
        has_names = _tier(self.names, [*TEXT_NAMES, *LABEL_NAMES]) and max(map(len, self.names)) < 20
        advice = "" if usual else self.table.advice
        if self.table.has_header and not (usual or has_names):
            advice = advice_without_header(self.table, self.sample, self.labelled) + advice
        candidates = f"It could be any of {_quoted(usual)}." if usual else self.listing
        return kind(
            f"It is unclear which column of {self.source} holds the {role}. {candidates} Use `{role}_column=`.{advice}"
        )


def is_found_unasked(label_column: str) -> bool:
    """Return whether a label column has a name that is recognised without `label_column=`."""
    return bool(_tier([label_column], LABEL_NAMES))


def _usual_labels(names: list[str]) -> list[str]:
    """Return the columns that are named like labels.

    Other labels win over `cats`, which is then what is left of a model's output once a person has corrected it.
    """
    best = _tier(names, LABEL_NAMES)
    if best == ["cats"]:
        return _tier(names, LABEL_NAMES[1:]) or best
    # Numbered names, such as "tag1" and "tag2", count only if there are several.
    numbered = [name for name in names if _tier([plain(name).rstrip("0123456789")], LABEL_NAMES[1:3])]
    return best or (numbered if len(numbered) > 1 else [])


def _rival_labels(names: list[str], chosen: list[str], flags: list[str]) -> list[str]:
    """Return the columns that could hold the labels, chosen or not. `flags` names the columns of 0 and 1."""
    # A column of flags named "target" or "topic" may be just one class, with the other flags as the rest.
    may_be_a_class = chosen[0] in flags and not _tier(chosen, LABEL_NAMES[:2])
    return [
        name
        for name in names
        if _tier([name], LABEL_NAMES) or may_be_a_class and name in flags or name == "predicted" and chosen == ["cats"]
    ]


def _could_be_text(name: str, cells: list[Any], chosen: list[Any]) -> bool:
    """Return whether a column could be the text in place of the chosen one.

    It could by its name, or because it holds more words than the chosen column and its cells seldom repeat.
    """
    if not count_words(cells) or cells == chosen:
        return False
    return bool(_tier([name], TEXT_NAMES)) or count_words(cells) > count_words(chosen) and seldom_repeats(cells)
