"""Keeps each text's encoder vectors on disk, so that many runs pay for them once. Never use it while timing."""

import sqlite3
from pathlib import Path

from spacy_han.model.branches.encoder_cache import EncoderCache, _kept


class OnDisk:
    """As much of a dict as `vector_cache` uses. It is never full."""

    def __init__(self, path: Path) -> None:
        self.database = sqlite3.connect(path, timeout=600)
        self.database.execute("create table if not exists vectors (key blob primary key, vector blob)")

    def __len__(self) -> int:
        return 0

    def __contains__(self, key: bytes) -> bool:
        return bool(self.database.execute("select 1 from vectors where key = ?", [key]).fetchone())

    def __getitem__(self, key: bytes) -> bytes:
        return self.database.execute("select vector from vectors where key = ?", [key]).fetchone()[0]

    def update(self, vectors: dict[bytes, bytes]) -> None:
        with self.database:
            self.database.executemany("insert or ignore into vectors values (?, ?)", vectors.items())


def cache_encoders(work: Path) -> None:
    """Test texts are then encoded as training texts are: in bfloat16, where the processor has it."""
    work.mkdir(parents=True, exist_ok=True)
    _kept.set(EncoderCache(vectors=OnDisk(work / "encoder-vectors.db")))
