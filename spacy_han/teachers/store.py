"""A teacher's kept answers, so that none is paid for twice.

Format 3 is an SQLite table of answers as JSON, by a digest of the teacher and one of the text. It holds no text.
A second table lists the teachers' digests that this release would not compute in the same way.
"""

import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from hashlib import blake2b
from itertools import islice
from pathlib import Path

from .. import migrations
from ..errors import HanError
from .teacher import Answer, Teacher

FORMAT = 3
TRIAL_TEXTS = 50
FILE_NAME = "teacher-answers.sqlite"
_TABLES = """
create table if not exists answers (teacher, text, answer, seconds, primary key (teacher, text)) without rowid;
create table if not exists unclaimed (teacher primary key)"""


class Store:
    def __init__(self, database: sqlite3.Connection, teacher: bytes, *, trusts_earlier: bool = True) -> None:
        """Wrap the answers under the digest `teacher`. Without `trusts_earlier`, only those put from now on count."""
        self._database = database
        self._teacher = teacher
        self._trusts_earlier = trusts_earlier
        self._fresh: set[bytes] = set()

    def get(self, text: str) -> tuple[Answer, float] | None:
        """Return the kept answer for a text and the seconds that it took, or None if none is kept and trusted."""
        key = text_key(text)
        if not self._trusts_earlier and key not in self._fresh:
            return None
        query = "select answer, seconds from answers where teacher = ? and text = ?"
        row = self._database.execute(query, (self._teacher, key)).fetchone()
        return row and (json.loads(row[0]), row[1])

    def put(self, answers: Iterable[tuple[str, Answer, float]]) -> None:
        rows = [
            (self._teacher, text_key(text), json.dumps(_unquoted(answer)), seconds) for text, answer, seconds in answers
        ]
        with self._database:
            self._database.executemany("insert or replace into answers values (?, ?, ?, ?)", rows)
        if not self._trusts_earlier:
            self._fresh.update(key for _, key, *_ in rows)

    def claim(
        self, texts: Callable[[], Iterable[str]], gives: Callable[[list[tuple[str, Answer]]], bool | None]
    ) -> None:
        """Take over the answers of an unclaimed digest, if the teacher `gives` the same for some of `texts`.

        A digest is unclaimed if it comes from a store of format 2, where this same teacher may have had another one.
        """
        for (earlier,) in self._database.execute("select teacher from unclaimed").fetchall():
            earlier_store = Store(self._database, earlier)
            kept = ((text, stored[0]) for text in texts() if (stored := earlier_store.get(text)))
            trial = list(islice(kept, TRIAL_TEXTS))
            if earlier == self._teacher or trial and gives(trial):
                with self._database:
                    query = "update or ignore answers set teacher = ? where teacher = ?"
                    self._database.execute(query, (self._teacher, earlier))
                    self._database.execute("delete from unclaimed where teacher = ?", (earlier,))

    def forget(self, texts: Iterable[str]) -> None:
        keys = [(self._teacher, text_key(text)) for text in texts]
        with self._database:
            self._database.executemany("delete from answers where teacher = ? and text = ?", keys)


def _unquoted(answer: Answer) -> Answer:
    """Return the answer without any quotation of an unusable reply, which may repeat the text."""
    return answer.partition(", such as")[0] if isinstance(answer, str) else answer


def text_key(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=16).digest()


@contextmanager
def open_store(beside: Path | None, teacher: Teacher, *, resume: bool) -> Iterator[Store]:
    """Open the store in the folder that holds `beside`, or in `beside` itself if that folder is read-only.

    If `beside` is None, the answers last only for the call.
    """
    path = ""
    if beside is not None:
        (folder := beside.resolve().parent).mkdir(parents=True, exist_ok=True)
        path = str((folder if os.access(folder, os.W_OK) else beside) / FILE_NAME)
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            (version,) = database.execute("pragma user_version").fetchone()
            if version > FORMAT:
                raise HanError(f"{path} was written by a newer spacy-han. Upgrade it.")
            database.executescript(_TABLES)
            migrations.upgrade_answers(version, database)
            database.execute(f"pragma user_version = {FORMAT}")
            # Someone's own code, or its data, may have been mended since.
            yield Store(database, teacher.identity, trusts_earlier=teacher.is_known or resume)
    except sqlite3.DatabaseError as error:
        raise HanError(
            f"Cannot keep the teacher's answers in {path}: {error}. If it is damaged, move it away."
        ) from error
