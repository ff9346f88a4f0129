"""A teacher's kept answers, so that none is paid for twice.

Format 2 is an SQLite table of answers as JSON, by a digest of the teacher and one of the text. It holds no text.
Format 1 is a folder of JSON files, each with `seconds` and `rows` of `text` and `cats`.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from hashlib import blake2b
from operator import itemgetter
from pathlib import Path

from ..errors import HanError
from .teacher import Answer, PipelineTeacher, Teacher

FORMAT = 2
FILE_NAME = "teacher-answers.sqlite"
_TABLE = (
    "create table if not exists answers (teacher, text, answer, seconds, primary key (teacher, text)) without rowid"
)


class Store:
    def __init__(self, database: sqlite3.Connection, teacher: bytes) -> None:
        self._database, self._teacher = database, teacher

    def get(self, text: str) -> tuple[Answer, float] | None:
        """The answer, and the seconds that it took."""
        query = "select answer, seconds from answers where teacher = ? and text = ?"
        found = self._database.execute(query, (self._teacher, text_key(text))).fetchone()
        return found and (json.loads(found[0]), found[1])

    def put(self, answers: Iterable[tuple[str, Answer, float]]) -> None:
        rows = [(self._teacher, text_key(text), json.dumps(answer), seconds) for text, answer, seconds in answers]
        with self._database:
            self._database.executemany("insert or replace into answers values (?, ?, ?, ?)", rows)

    def forget(self, *, only_unusable: bool = False) -> None:
        with self._database:
            pattern = '"%' if only_unusable else "%"
            self._database.execute("delete from answers where teacher = ? and answer like ?", (self._teacher, pattern))


def text_key(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=16).digest()


@contextmanager
def open_store(beside: Path | None, teacher: Teacher, *, resume: bool) -> Iterator[Store]:
    """With no output to be `beside`, the answers last only for the call."""
    path = ""
    if beside is not None:
        (folder := beside.resolve().parent).mkdir(parents=True, exist_ok=True)
        path = str((folder if os.access(folder, os.W_OK) else beside) / FILE_NAME)
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            if database.execute("pragma user_version").fetchone()[0] > FORMAT:
                raise HanError(f"{path} was written by a newer spacy-han. Upgrade it.")
            database.executescript(f"{_TABLE}; pragma user_version = {FORMAT}")
            store = Store(database, teacher.identity)
            if not teacher.is_known and not resume:  # Its code or its data may have been mended since.
                store.forget()
            yield store
    except sqlite3.DatabaseError as error:
        raise HanError(
            f"Cannot keep the teacher's answers in {path}: {error}. If it is damaged, move it away."
        ) from error


def import_format_1(folder: Path, teacher: Teacher, store: Store) -> None:
    """Those files do not say whose answers they are, so a teacher that runs only here is tried on one of the texts."""
    for file in sorted(folder.glob("*.json")):
        try:
            rows, seconds = itemgetter("rows", "seconds")(json.loads(file.read_text("utf-8")))
        except ValueError as error:
            raise HanError(f"{file} is cut short or damaged. Delete it, and use `resume=True`.") from error
        if isinstance(teacher, PipelineTeacher) and teacher.is_known:
            (now,), kept = teacher.scorer.score([(rows[0]["text"], None)]).cats, rows[0]["cats"]
            if any(abs(now.get(label, -1) - score) > 1e-3 for label, score in kept.items()):
                raise HanError(f"{folder} holds another teacher's answers. Start again with `force=True`.")
        store.put((row["text"], row["cats"], seconds / len(rows)) for row in rows)
