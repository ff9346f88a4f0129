"""Keeps each text's encoder vectors on disk, so that many runs pay for them once. Never use it while timing."""

import sqlite3
from hashlib import blake2b
from pathlib import Path

import numpy as np
import torch

from spacy_han._util.ragged import Ragged
from spacy_han.model.branches.encoder import Reader


def cache_encoders(work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    store, encode = sqlite3.connect(work / "encoder-vectors.db", timeout=600), Reader.encode
    store.execute("create table if not exists vectors (key blob primary key, vector blob)")

    def cached(reader: Reader, pieces: dict[str, Ragged], presence: torch.Tensor | None = None) -> torch.Tensor:
        if presence is not None:
            return encode(reader, pieces, presence)
        model = next(reader.encoder.parameters())[5].numpy().tobytes()  # One word's embedding tells encoders apart.
        ids, windows = pieces["ids"].split(), pieces["windows"].split()
        keys = [blake2b(model + a.tobytes() + b.tobytes(), digest_size=16).digest() for a, b in zip(ids, windows)]
        found = [store.execute("select vector from vectors where key = ?", [key]).fetchone() for key in keys]
        if new := [i for i, row in enumerate(found) if row is None]:
            missing = {"ids": Ragged.join([ids[i] for i in new]), "windows": Ragged.join([windows[i] for i in new])}
            for i, vector in zip(new, encode(reader, missing).numpy()):
                found[i] = (vector.tobytes(),)
            with store:
                store.executemany("insert or ignore into vectors values (?, ?)", [(keys[i], *found[i]) for i in new])
        vectors = np.stack([np.frombuffer(row[0], np.float32) for row in found])
        return torch.from_numpy(vectors).view(len(keys), *reader.encoder.shape)

    Reader.encode = cached
