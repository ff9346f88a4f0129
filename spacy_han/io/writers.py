"""Writers of predictions as JSON Lines, CSV or Parquet. Each looks over the input's rows before it writes."""

import csv
import gzip
import json
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from ..errors import HanError
from .frames import is_a
from .labelling_tools import inert
from .text_files import is_gzipped, suffix

Fields = dict[str, Any]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_as_text)


def _as_text(value: Any) -> str:
    if is_a(value, "pyarrow", "Scalar"):  # A time in nanoseconds.
        return value.cast("string").as_py()
    return "" if value is None else _json(value) if isinstance(value, list | dict) else str(value)


class JsonLines:
    def __init__(self, path: Path) -> None:
        self.path = path

    def survey(self, rows: list[Fields]) -> None:
        """Learn what has to be known before the first row is written."""

    def write(self, draft: Path, batches: Iterable[list[Fields]]) -> None:
        with self._open(draft, "utf-8") as file:
            for row in (row for batch in batches for row in batch):
                line = _json(row)
                if "NaN" in line or "Infinity" in line:  # JSON has neither.
                    line = _json(json.loads(line, parse_constant=lambda _: None))
                file.write(line + "\n")

    def _open(self, draft: Path, encoding: str) -> IO[str]:
        opener: Any = gzip.open if is_gzipped(self.path) else open
        return opener(draft, "wt", encoding=encoding, newline="", errors="backslashreplace")


class Csv(JsonLines):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.columns: Fields = {}
        self.ascii = True

    def survey(self, rows: list[Fields]) -> None:
        for row in rows:
            self.columns |= row
            self.ascii = self.ascii and all(_as_text(value).isascii() for value in (*row, *row.values()))

    def write(self, draft: Path, batches: Iterable[list[Fields]]) -> None:
        # Excel needs a byte-order mark to read anything but ASCII.
        with self._open(draft, "utf-8" if self.ascii else "utf-8-sig") as file:
            writer = csv.writer(file, delimiter="\t" if suffix(self.path) == ".tsv" else ",", quoting=csv.QUOTE_ALL)
            writer.writerow(map(inert, self.columns))
            for batch in batches:
                writer.writerows([inert(_as_text(row.get(name))) for name in self.columns] for row in batch)


class Parquet:
    def __init__(self, path: Path) -> None:
        self.given: Fields = {}
        """The input's own Arrow types, which columns keep for as long as their values fit."""
        self.metadata: dict[bytes, bytes] = {}
        self.schemas: Fields = {}
        """Each column's Arrow schema, or None where its values have no one type and are written as text."""
        self._huge: set[str] = set()
        """The columns with whole numbers that a float cannot hold."""
        self._with_blanks: set[str] = set()

    def keep_types(self, schema: Any, renamed: dict[str, str]) -> None:
        self.given = {renamed.get(field.name, field.name): field.type for field in schema}
        self.metadata = {key: value for key, value in (schema.metadata or {}).items() if key == b"huggingface"}

    def survey(self, rows: list[Fields]) -> None:
        import pyarrow as pa

        for name in dict.fromkeys(name for row in rows for name in row):
            values = [row.get(name) for row in rows]
            try:
                # This only tests whether the values still fit the input's type. With no such type, it cannot fail.
                pa.array(values if name in self.given else [], self.given.get(name))
            except (pa.ArrowException, OverflowError, TypeError):
                del self.given[name]
            if any(map(_is_blank, values)):
                self._with_blanks.add(name)
                values = _blanks_as_nulls(values)
            try:
                table = pa.table({"values": values})
                known = self.schemas.setdefault(name, table.schema)
                # Arrow would quietly make a date of a time, if the column starts with a date.
                if known is not None and all(map(_is_kept, values, table[0])):
                    self.schemas[name] = pa.unify_schemas([known, table.schema], promote_options="permissive")
                    self._huge |= (
                        {name} if any(type(value) is int and abs(value) > 2**53 for value in values) else set()
                    )
                    continue
            except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
                pass
            self.schemas[name] = None

    def write(self, draft: Path, batches: Iterable[list[Fields]]) -> None:
        import pyarrow as pa
        import pyarrow.parquet

        # Parquet cannot store an object that has no fields.
        textual = {name for name, surveyed in self.schemas.items() if surveyed is None or "struct<>" in str(surveyed)}
        # Beside floats, a whole number above 2**53 would lose digits, so its column is written as text too.
        textual |= {name for name in self._huge - textual if pa.types.is_floating(self.schemas[name][0].type)}
        textual |= {
            name for name in self._with_blanks - textual if str(self.schemas[name][0].type) in ("null", "string")
        }
        textual -= set(self.given)
        types = {
            name: pa.string() if name in textual else self.given[name] if name in self.given else surveyed[0].type
            for name, surveyed in self.schemas.items()
        }
        schema = pa.schema(zip(map(_valid_text, types), types.values()), self.metadata)

        def column(name: str, rows: list[Fields]) -> list[Any]:
            values = [row.get(name) for row in rows]
            if name in textual:
                return [value if value is None else _valid_text(value) for value in values]
            return values if name in self.given else _blanks_as_nulls(values)

        with pyarrow.parquet.ParquetWriter(draft, schema) as writer:
            for batch in batches:
                writer.write_table(
                    pa.table([pa.array(column(name, batch), types[name]) for name in types], schema=schema)
                )


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value


def _blanks_as_nulls(values: list[Any]) -> list[Any]:
    """Return the values with None for each "". That is a workbook's blank cell, even in a column of numbers."""
    return [None if _is_blank(value) else value for value in values]


def _is_kept(value: Any, stored: Any) -> bool:
    """Return whether a value comes back unchanged from the Arrow scalar that stores it."""
    if is_a(value, "pyarrow", "Scalar"):
        return value == stored
    return (back := stored.as_py()) == value or back != back and value != value  # NaN is unequal to itself.


def _valid_text(value: Any) -> str:
    return _as_text(value).encode("utf-8", "backslashreplace").decode()


def choose_writer(path: Path) -> JsonLines | Parquet:
    kinds: Fields = {".jsonl": JsonLines, ".ndjson": JsonLines, ".csv": Csv, ".tsv": Csv, ".parquet": Parquet}
    if path.suffix.lower() == ".zip" or suffix(path) not in kinds or suffix(path) == ".parquet" and is_gzipped(path):
        raise HanError(f"Cannot tell which format {path} should have. End its name in .jsonl, .csv, .tsv or .parquet.")
    return kinds[suffix(path)](path)
