"""A user's rows with our columns added: as a file, a DataFrame or a list."""

from collections.abc import Collection, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from ..errors import log
from .data import Data
from .frames import is_a
from .outputs import Outputs
from .records import Record
from .writers import Fields, Parquet, choose_writer

Result = tuple[Record, Fields]
"""A user's row, and the columns that we add to it."""


class Results:
    """The delivery of a user's rows with our columns added, to a file or to the caller.

    `sample` has a typical value for each of our columns, from which a file takes their types.

    An input column with one of our names, or a `reserved` one, is kept under another name. The column named by `fills`
    is filled in where it stands.
    """

    def __init__(
        self,
        data: Data,
        output: str | PathLike | None,
        sample: Fields,
        outputs: Outputs,
        *,
        reserved: Sequence[str] = (),
        fills: str = "",
    ) -> None:
        self.data = data
        self.output = Path(output) if output else None
        self.writer = self.output and choose_writer(self.output)
        self._outputs = outputs
        self._fills = fills
        if self.output:
            outputs.protect(data.paths)
            outputs.claim(self.output)
        self.sample = ({"source_file": ""} if len(data.sources) > 1 else {}) | sample
        self._taken = [*self.sample, *reserved]
        first, *others = (source.table.arrow_schema for source in data.sources)
        if (
            isinstance(self.writer, Parquet)
            and first is not None
            and all(schema is not None and schema == first for schema in others)
        ):
            self.writer.keep_types(first, self._renamed(first.names))

    def survey(self, records: Sequence[Record]) -> None:
        """Show the writer these records. Every row that will be delivered must pass through here first."""
        if self.writer:
            self.writer.survey([self._own_fields(record) for record in records])

    def deliver(self, batches: Iterable[Iterable[Result]]) -> Any:
        """Write the output if there is one, and otherwise return the rows."""
        given: Any = self.data.given
        if self.output and self.writer:
            return self._write(self.output, self.writer, batches)
        if not is_a(given, "pandas", "DataFrame") and not is_a(given, "polars", "DataFrame"):
            return [self._row(result) for batch in batches for result in batch]
        positions = []
        columns = dict[str, list]({name: [] for name in self.sample})
        for record, added in (result for batch in batches for result in batch):
            positions.append(record.position)
            for name, values in columns.items():
                values.append(added[name])
        renamed = self._renamed(given.columns)
        if is_a(given, "pandas", "DataFrame"):
            return given.iloc[positions].rename(columns=renamed).assign(**columns)
        return (
            given[positions].rename(renamed).drop(self._fills, strict=False).hstack(type(given)(columns, strict=False))
        )

    def _write(self, output: Path, writer: Any, batches: Iterable[Iterable[Result]]) -> None:
        count = 0

        def rows(batch: Iterable[Result]) -> list[Fields]:
            nonlocal count
            batch_rows = list(map(self._row, batch))
            count += len(batch_rows)
            return batch_rows

        header = self.data.sources[0].table.columns  # A table may have no rows.
        writer.survey([dict.fromkeys(map(self._renamed(header).get, header, header)), self.sample])
        with self._outputs.writing(output) as draft:
            writer.write(draft, map(rows, batches))
        log.info(f"Wrote {count:,} rows to {output}")

    def _row(self, result: Result) -> Fields:
        record, added = result
        row = self._own_fields(record)
        for name in self.sample:
            row[name] = record.source.name if name == "source_file" else added[name]
        return row

    def _own_fields(self, record: Record) -> Fields:
        """Return a copy of the user's cells, with new names for the columns whose names ours take."""
        if record.row.fields.keys().isdisjoint(self._taken):
            return dict(record.row.fields)
        renamed = self._renamed(record.row.fields)
        return {renamed.get(name, name): value for name, value in record.row.fields.items()}

    def _renamed(self, names: Collection[Any]) -> dict[str, str]:
        """Return a new name, such as `input_label`, for each input column whose name one of ours takes."""

        def free(name: str) -> str:
            return free(f"input_{name}") if name in self.sample or name in names else name

        return {name: free(name) for name in self._taken if name in names and name != self._fills}
