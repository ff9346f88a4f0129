"""The second half of pretraining: a HAN learns to give each sentence the vector that the encoders gave it.

The target is the encoders' vectors, centred, joined and cut to their principal components. The table starts from the
target of each word alone, and the shortcuts make the first network a mean of those. The loss is the cosine distance.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

from spacy_han._util.hashing import count_keys
from spacy_han._util.ragged import Segments
from spacy_han.model.branches.network import HANSettings
from spacy_han.model.embeddings.characters import CharPinyinSettings
from spacy_han.model.embeddings.words import WordSettings
from spacy_han.model.pretrained_network import PretrainedNetwork, Shape
from spacy_han.model.saved_state import SavedState
from spacy_han.nn.embeddings import SparseTable
from spacy_han.nn.mode import Mode
from spacy_han.nn.quantization import quantize
from spacy_han.text.characters import PAIR_BASE, first_codes, read_characters
from spacy_han.text.own_tokens import OwnTokens
from spacy_han.text.script import INSTALLED

WORDS = 128, Shape("gru", word_hidden=64, sentence_hidden=32, key_width=48, outputs=240)
CHARACTERS = 128, Shape("lstm", word_hidden=80, sentence_hidden=32, key_width=48, outputs=240)
"""These two are the table's width and the network's shape. Larger ones would predict more slowly."""
BATCH = 256
NETWORK_RATE = 0.01
TABLE_RATE = 0.03
WARM_UP = 100
ROW_SPREAD = 0.3  # Every row has the same length, so that attention alone says how much a word counts.
FIRST_ENCODERS_WEIGHT = 1.5  # For English that is e5, which is the better one at opinions.
OPINION_WEIGHT = 2.0
# In this share of the steps, runs of sentences are read as documents, whose target is the mean of theirs.
DOCUMENT_STEPS = 0.15
SENTENCES_PER_DOCUMENT = 2, 3, 4, 8, 16
DROPOUT = 0.05
HOMOPHONE_NOISE = 0.03
FORGETTING = 0.98
PAIR_LENGTH = 1.5  # At the start, against a character's.


class Texts(NamedTuple):
    """All training texts, as the network reads them."""

    ids: np.ndarray
    sentences: Segments
    """Positions, cut into sentences."""
    documents: Segments
    """Sentences, cut into texts. Our rule finds several in some."""

    def select(self, documents: np.ndarray) -> "Texts":
        sentences, chosen_documents = gather(self.documents, documents)
        positions, chosen_sentences = gather(self.sentences, sentences)
        return Texts(self.ids[positions], chosen_sentences, chosen_documents)


def gather(segments: Segments, chosen: np.ndarray) -> tuple[np.ndarray, Segments]:
    """Return the positions of the chosen sequences, and those sequences."""
    kept = Segments(segments.lengths[chosen])
    return np.arange(kept.total) + (segments.starts[chosen] - kept.starts)[kept.owners], kept


class Targets:
    """Projects the encoders' vectors to those that the network learns."""

    def __init__(self, sample: Tensor, widths: list[int], opposites: Tensor | None, outputs: int) -> None:
        self.mean = sample.mean(0)
        spreads = torch.stack([part.square().sum(1).mean().sqrt() for part in (sample - self.mean).split(widths, 1)])
        spreads[0] /= FIRST_ENCODERS_WEIGHT
        scales = (1 / spreads).repeat_interleave(torch.tensor(widths))
        scaled = (sample - self.mean) * scales
        components = torch.linalg.eigh(scaled.T @ scaled).eigenvectors.flip(1)[:, :outputs]
        self.projection = F.pad(scales[:, None] * components, (0, outputs - components.shape[1]))
        if opposites is not None:
            opinion = F.normalize((opposites[::2] - opposites[1::2]).mean(0) @ self.projection, dim=0)
            self.projection += (OPINION_WEIGHT - 1) * (self.projection @ opinion).outer(opinion)

    def __call__(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) @ self.projection


class RowAdam:
    """Updates only the rows that a batch read: Adam with no momentum, and one second moment for each row."""

    def __init__(self, table: SparseTable, rows_of_one_length: int) -> None:
        self.weight = table.weight
        self.squares = torch.zeros(len(self.weight))
        self.updates = torch.zeros(len(self.weight))
        self.rows_of_one_length = rows_of_one_length

    @torch.no_grad()
    def step(self, rate: float) -> None:
        gradient = self.weight.grad.coalesce()
        self.weight.grad = None
        rows = gradient.indices()[0]
        values = gradient.values()
        self.updates[rows] += 1
        self.squares[rows] = self.squares[rows].lerp(values.square().mean(1), 1 - FORGETTING)
        spreads = (self.squares[rows] / (1 - FORGETTING ** self.updates[rows]) + 1e-16).sqrt()
        moved = self.weight[rows] - values * (rate / spreads)[:, None]
        self.weight[rows] = torch.where(rows[:, None] < self.rows_of_one_length, with_usual_length(moved), moved)


def with_usual_length(rows: Tensor) -> Tensor:
    return F.normalize(rows) * (ROW_SPREAD * rows.shape[1] ** 0.5)


class PairTable(SparseTable):
    """In pretraining, a pair's row is added to its first character's, so a rare pair shares what that one learns."""

    def __init__(self, first_rows: np.ndarray, singles: int, width: int) -> None:
        super().__init__(len(first_rows), width, learn_rate_scale=1, damping=0)
        self.first_rows = first_rows
        self.singles = singles

    def forward(self, rows: np.ndarray, mode: Mode) -> Tensor:
        pairs = np.flatnonzero(rows >= self.singles)
        characters = super().forward(self.first_rows[rows], mode)
        return characters.index_add(0, torch.from_numpy(pairs), super().forward(rows[pairs], mode))


def key_of(characters: str) -> int:
    return sum(ord(character) * PAIR_BASE**place for place, character in enumerate(characters))


class Student(nn.ModuleDict):
    def __init__(self, lang: str, words: list[str], word_targets: Tensor) -> None:
        if lang == "zh":
            settings = CharPinyinSettings(homophone_noise=HOMOPHONE_NOISE)
            keys = {"characters": list(map(key_of, words)), "syllables": INSTALLED.readings(False).keys[1:]}
            width, shape = CHARACTERS
        else:
            settings = WordSettings()
            keys = {"words": [OwnTokens.of_texts([word]).lower[0] for word in words]}
            width, shape = WORDS
        keys = {name: np.array(listed, np.uint64) for name, listed in keys.items()}
        self.description = PretrainedNetwork(settings.unit, width, shape, keys, {})
        saved_state = SavedState(0)
        self.description.describe_tables(saved_state)
        self.reader = settings.load(saved_state)
        super().__init__({"embedding": self.reader.module, "network": shape.build(self.reader.width)})
        self.singles = 1 + sum(lang != "zh" or len(word) == 1 for word in words)
        """The rows before those of any pairs."""
        if lang == "zh":
            first_rows = self.reader.characters(first_codes(keys["characters"]))
            self.embedding.characters = PairTable(np.append(0, first_rows), self.singles, width)
        self.tables = [table for table in self.embedding.children() if isinstance(table, SparseTable)]
        with torch.no_grad():
            for table in self.tables:
                table.weight.normal_(std=0.1)
            singles, pairs = word_targets[:, :width].tensor_split([self.singles - 1])
            self.tables[0].weight[1 : self.singles] = with_usual_length(singles - singles.mean(0))
            self.tables[0].weight[self.singles :] = PAIR_LENGTH * with_usual_length(pairs - pairs.mean(0))
            self.network.output.weight.mul_(0.1)[:width, :width] += torch.eye(width)

    def read(self, texts: list[str]) -> Texts:
        ids, sentences, documents = [], [], []
        for tokens in OwnTokens.in_batches(texts):
            split = HANSettings().find_sentences(tokens)
            features = self.reader.read(tokens, split)
            owners = tokens.documents.to_flat(features["owners"]) if "owners" in features else slice(None)
            ids.append(features["ids"].values)
            sentences.append(np.bincount(Segments(split.values).owners[owners]))
            documents.append(split.segments.lengths)
        return Texts(np.concatenate(ids), Segments(np.concatenate(sentences)), Segments(np.concatenate(documents)))

    def forward(self, texts: Texts) -> Tensor:
        sequences, _ = self.embedding(texts.ids, texts.sentences, Mode(learn=True, dropout=DROPOUT))
        return self.network(sequences, texts.documents, Mode(learn=True))[0]

    @torch.no_grad()
    def save(self, path: Path) -> None:
        levels, steps = quantize(self.tables[0](np.arange(len(self.tables[0].weight)), Mode()))
        self.tables[0].weight.copy_(levels * steps.float())
        path.parent.mkdir(parents=True, exist_ok=True)
        self.description._replace(weights=dict(self.state_dict())).write(path)


def as_documents(batch: Texts, targets: Tensor, size: int) -> tuple[Texts, Tensor]:
    """Join each `size` texts into one. A longer text counts for more in its target."""
    owners = np.arange(len(targets)) // size
    lengths = torch.from_numpy(np.add.reduceat(batch.sentences.lengths, batch.documents.starts))
    documents = Segments(np.bincount(owners, batch.documents.lengths))
    sums = torch.zeros(len(documents), targets.shape[1])
    sums.index_add_(0, torch.from_numpy(owners), targets * lengths.sqrt()[:, None])
    return batch._replace(documents=documents), F.normalize(sums)


def train(student: Student, texts: Texts, targets: Tensor, epochs: int) -> None:
    rng = np.random.default_rng(0)
    optimizer = torch.optim.Adam(student.network.parameters(), betas=(0.9, 0.99), fused=True)
    main_table, *others = student.tables
    table_optimizers = [RowAdam(main_table, student.singles), *(RowAdam(table, 0) for table in others)]
    batches = -(-len(targets) // BATCH)
    for epoch in range(epochs):
        cosines = []
        order = np.array_split(rng.permutation(len(targets)), batches)
        for step, chosen in enumerate(tqdm(order, leave=False, disable=None), epoch * batches + 1):
            batch = texts.select(chosen)
            wanted = targets[chosen]
            if rng.random() < DOCUMENT_STEPS:
                batch, wanted = as_documents(batch, wanted, rng.choice(SENTENCES_PER_DOCUMENT))
            cosine = F.cosine_similarity(student(batch), wanted)
            ((1 - cosine).sum() / (BATCH * len(cosine)) ** 0.5).backward()
            cosines.append(cosine.mean().item())
            share = min(1, step / WARM_UP) * (1 - step / (epochs * batches + 1))
            optimizer.param_groups[0]["lr"] = NETWORK_RATE * share
            optimizer.step()
            optimizer.zero_grad()
            for table_optimizer in table_optimizers:
                table_optimizer.step(TABLE_RATE * share)
        print(f"Epoch {epoch + 1}: the mean cosine to the target is {np.mean(cosines):.4f}", flush=True)


def pretrain(folder: Path, out: Path, epochs: int) -> None:
    torch.manual_seed(0)
    listing = json.loads((folder / "texts.json").read_text("utf-8"))

    def shards(kind: str):
        return (torch.from_numpy(np.load(folder / name)).float() for name in listing[kind]["shards"])

    outputs = (CHARACTERS if listing["lang"] == "zh" else WORDS)[1].outputs
    project = Targets(next(shards("sentences")), listing["widths"], next(shards("opposites"), None), outputs)
    sentences = listing["sentences"]["texts"]
    student = Student(listing["lang"], listing["words"]["texts"], torch.cat(list(map(project, shards("words")))))
    if listing["lang"] == "zh":
        codes, counts = count_keys(read_characters(tokens).codes for tokens in OwnTokens.in_batches(sentences))
        uses = dict(zip(codes.tolist(), counts.tolist()))
        keys = student.reader.characters.keys
        student.reader.set_homophones(keys, np.array([uses.get(key, 0) for key in keys.tolist()]))
    targets = torch.cat([F.normalize(project(shard)) for shard in shards("sentences")])
    train(student, student.read(sentences), targets, epochs)
    student.save(out)
    print(f"Wrote {out}, {out.stat().st_size / 1e6:.1f} MB. To use it, set the model's `pretrained` to its path.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from encode_sentences.py")
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, default=8)
    args = parser.parse_args()
    pretrain(args.folder, args.out, args.epochs)
