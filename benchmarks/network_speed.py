"""The networks alone against the same networks in plain PyTorch. No optimiser step is included."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import arguments, kernels, read, report_ratios, side_by_side
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from spacy_han._util.ragged import Ragged, Segments
from spacy_han.nn.bilstm import BiLSTMAttention
from spacy_han.nn.embeddings import WordEmbedding
from spacy_han.nn.han import HAN
from spacy_han.nn.kernels.threads import using_threads
from spacy_han.nn.mode import Mode
from spacy_han.nn.precision import full_precision
from spacy_han.text.characters import read_characters
from spacy_han.text.sentences import sentence_lengths
from spacy_han.text.tokens import Tokens
from spacy_han.training.recipes import blank_pipeline, load_config

WORDS = 30_000


def attend(scores: Tensor, states: Tensor, lengths: Tensor) -> Tensor:
    padding = torch.arange(states.shape[1], device=states.device) >= lengths.to(states.device)[:, None]
    return (scores.masked_fill(padding, -1e9).softmax(1)[:, None] @ states)[:, 0]


class PlainLevel(nn.Module):
    def __init__(self, width: int, packed: bool) -> None:
        super().__init__()
        self.gru, self.packed = nn.GRU(width, 50, bidirectional=True, batch_first=True), packed
        self.score = nn.Sequential(nn.Linear(100, 100), nn.Tanh(), nn.Linear(100, 1, bias=False))

    def forward(self, inputs: Tensor, lengths: Tensor, embed: nn.Module) -> Tensor:
        if not self.packed:
            states = self.gru(embed(inputs))[0]
            return attend(self.score(states)[..., 0], states, lengths)
        sequence = pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False)
        sequence = self.gru(sequence._replace(data=embed(sequence.data)))[0]
        scores = pad_packed_sequence(sequence._replace(data=self.score(sequence.data)), batch_first=True)[0]
        return attend(scores[..., 0], pad_packed_sequence(sequence, batch_first=True)[0], lengths)


class PlainHAN(nn.Module):
    def __init__(self, packed: bool) -> None:
        super().__init__()
        self.embed, self.output = nn.Embedding(WORDS, 200, sparse=True), nn.Linear(100, 2)
        self.words, self.sentences = PlainLevel(200, packed), PlainLevel(100, packed)

    def forward(self, batch: dict[str, Any]) -> Tensor:
        sentences = self.words(batch["grid"], torch.from_numpy(batch["lengths"]), self.embed)
        documents = pad_sequence(list(sentences.split(batch["counts"].tolist())), batch_first=True)
        return self.output(self.sentences(documents, torch.from_numpy(batch["counts"]), nn.Identity()))


class PlainBiLSTM(nn.Module):
    """On `size` length-sorted documents at a time. It lets the backward direction read padding, which is faster."""

    def __init__(self, layers: int, size: int) -> None:
        super().__init__()
        self.embed, self.size = nn.Embedding(WORDS, 128, sparse=True), size
        self.lstm = nn.LSTM(128, 128, layers, bidirectional=True, batch_first=True)
        self.query, self.head = (nn.Linear(128, 128), nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)))

    def forward(self, batch: dict[str, Any]) -> Tensor:
        lengths, pooled = torch.from_numpy(batch["lengths"]), []
        for chosen in lengths.argsort().split(self.size):
            states, (finals, _) = self.lstm(self.embed(batch["grid"][chosen, : lengths[chosen].max()]))
            h = states.unflatten(2, (2, -1)).sum(2)
            scores = (h.tanh() @ self.query(finals.sum(0)).relu()[:, :, None])[..., 0]
            pooled.append(attend(scores, h, lengths[chosen]))
        return self.head(torch.cat(pooled))


class Ours(nn.Module):
    def __init__(self, width: int, network: nn.Module, choice: str) -> None:
        super().__init__()
        self.choice = choice
        self.embed, self.network = WordEmbedding(WORDS, width, word_dropout=0, learn_rate_scale=1), network
        nn.init.normal_(self.embed.words.weight)

    def forward(self, batch: dict[str, Any]) -> Tensor:
        mode = Mode(learn=torch.is_grad_enabled())
        sequences, _ = self.embed(batch["ids"], Segments(batch["lengths"]), mode)
        return self.network(sequences, Segments(batch["counts"]), mode)[0]


def make_batch(ids: np.ndarray, lengths: Ragged, width: int, device: str) -> dict[str, Any]:
    ids = (ids % WORDS).astype(np.int64)
    grid = np.zeros((len(lengths.values), width), dtype=np.int64)
    grid[np.arange(width) < lengths.values[:, None]] = ids
    return {
        "ids": ids,
        "grid": torch.from_numpy(grid).to(device),
        "lengths": lengths.values,
        "counts": lengths.segments.lengths,
    }


def ours(width: int, network: nn.Module, device: str) -> dict[str, nn.Module]:
    choices = {"ours": "auto"} if device == "cpu" else {"ours, cuDNN": "torch", "ours, Triton": "triton"}
    return {name: Ours(width, network, choice) for name, choice in choices.items()}


@contextmanager
def running(model: nn.Module, batch: dict[str, Any]) -> Iterator[None]:
    """Ours gets the threads and the precision that a pipeline gives it. The others keep cuDNN's faster TF32."""
    if not isinstance(model, Ours):
        yield
        return
    precision = full_precision() if batch["grid"].is_cuda else nullcontext()
    with using_threads(len(batch["ids"]), pytorch=False), precision, kernels(model.choice):
        yield


def predict(model: nn.Module, batches: list[dict[str, Any]]) -> None:
    for batch in batches:
        with torch.no_grad(), running(model, batch):
            model(batch)


def train(model: nn.Module, batches: list[dict[str, Any]]) -> None:
    for batch in batches:
        model.zero_grad()
        with running(model, batch):
            model(batch).log_softmax(1)[:, 0].sum().backward()


def compare(title: str, models: dict[str, nn.Module], batches: list[dict[str, Any]], device: str) -> None:
    thousands = sum(len(batch["ids"]) for batch in batches) / 1000
    passes: dict[str, Callable] = {"predict": predict, "forward and backward": train}
    for name, run in passes.items():
        contenders = {label: partial(run, model.to(device)) for label, model in models.items()}
        report_ratios(f"{title}: {name}", side_by_side(contenders, [batches] * 4), thousands, "k tokens")


def han(data: Path, size: int, device: str) -> None:
    nlp = blank_pipeline(load_config("han", None, {}))
    docs = [nlp(row["text"]) for row in read(data, "aclimdb", "test", min(48 * size, 8192))]
    order = np.argsort(sentence_lengths(Tokens.of(docs), "rule", 100).segments.lengths, kind="stable").reshape(-1, size)
    groups = [Tokens.of([docs[i] for i in group]) for group in random.Random(0).sample(list(order), 8)]
    batches = [make_batch(tokens.lower, sentence_lengths(tokens, "rule", 100), 100, device) for tokens in groups]
    network = HAN(200, 2, word_hidden=50, sentence_hidden=50, cell="gru", pooling="attention", key_projection=True)
    models = {"padded to 100 words": PlainHAN(False), "PackedSequence": PlainHAN(True)} | ours(200, network, device)
    compare(f"HAN, aclimdb, batch {size}", models, batches, device)


def bilstm(data: Path, size: int, device: str) -> None:
    nlp, rows, batches = (blank_pipeline(load_config("bilstm", None, {})), read(data, "chnsenticorp", "train"), [])
    for first in range(0, 8 * size, size):
        tokens = Tokens.of([nlp(row["text"]) for row in rows[first : first + size]])
        characters = read_characters(tokens)
        lengths = tokens.documents.to_local(characters.owners).segments.lengths
        batches.append(
            make_batch(characters.codes, Ragged(lengths, Segments(np.ones_like(lengths))), lengths.max(), device)
        )
    for layers in 1, 2:
        models: dict[str, nn.Module] = {"padded nn.LSTM": PlainBiLSTM(layers, size)}
        models |= {f"nn.LSTM, sorted sub-batches of {n}": PlainBiLSTM(layers, n) for n in (4, 8, 16)}
        models |= ours(128, BiLSTMAttention(128, 2, hidden=128, layers=layers), device)
        compare(f"BiLSTM, {layers} x 128, chnsenticorp, batch {size}", models, batches, device)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--network", nargs="+", choices=["han", "bilstm"], default=["han", "bilstm"])
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    for network in args.network:
        {"han": han, "bilstm": bilstm}[network](args.data, args.batch, args.device)
