"""Frozen pretrained encoders, each with kernel ridge regression on its vectors and the cosine to each label's name."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import srsly
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ..._util.ragged import Ragged, Segments
from ...errors import log
from ...io.label_files import read_descriptions
from ...nn.mode import Mode
from ...nn.ridge import KernelRidge
from ...nn.tensors import extend, to_device
from ...text.feature_cache import Features
from ...text.own_tokens import OwnTokens
from ...text.tokens import Tokens
from ..corpus_stats import CorpusStats
from ..pretrained import build_transformer, check_available, default_encoders
from ..protocols import Batch, Branch, BranchSettings, Output, Probe, Setup
from ..saved_state import SavedState
from .encoder_cache import load_once
from .encoder_reader import EncoderReader
from .ridge_fitting import Limits, Reader, Regression, continue_heads, encode_names, solve_heads
from .zero_shot import guess_labels

_UNLABELLED_PENALTY = 1.0
_FEWEST_UNLABELLED = 50


class EncoderState(NamedTuple):
    encoders: list[dict[str, Any]]
    """Each encoder's `config`, `tokenizer`, `usage`, `max_pieces` and `penalty`, its number of `centres`, and how
    many of those are `unlabelled`."""


class SentenceEncoderSettings(BranchSettings):
    """A branch of frozen pretrained encoders, with kernel ridge regression and the labels' names on top.

    name: One or more Hugging Face names or folders. None takes the default for the language. Only training reads it.
    prompt: What each window starts with. None takes each encoder's own.
    descriptions: A table of labels and their descriptions, which stand in for the names. Only training reads it.
    max_pieces: The most word pieces that an encoder reads of a text, from its start and its end. 0 reads all.
        Only training reads it, and the model keeps it.
    max_centres: The most training documents whose vectors are kept. Fitting takes time cubic in this.
    max_documents: The most training documents that the branch learns from.
    bfloat16: When to encode in 16 bits on a processor that has them: "never", "always", or "training", which is
        within `train`, `distill` and `audit`. It is faster, but a score then depends a little on the machine.
    unlabelled: A JSON list of texts. What the names say of them is used where it helps. Only training reads it.
    """

    extras: ClassVar[tuple[str, ...]] = ("transformers",)

    name: str | list[str] | None = None
    prompt: str | None = None
    descriptions: str | None = None
    max_pieces: NonNegativeInt = 512
    max_centres: PositiveInt = 2500
    max_documents: PositiveInt = 50_000
    bfloat16: Literal["never", "training", "always"] = "never"
    unlabelled: str | None = None

    @property
    def limits(self) -> Limits:
        return Limits(self.max_centres, self.max_documents)

    def names(self, lang: str) -> list[str]:
        return [self.name] if isinstance(self.name, str) else self.name or default_encoders(lang)

    def check(self, lang: str) -> None:
        for name in self.names(lang):
            check_available(name)

    def load(self, saved_state: SavedState) -> "EncoderBranch":
        transformers = [build_transformer(state["config"]) for state in saved_state.get(EncoderState).encoders]
        return EncoderBranch(self, saved_state, transformers)

    def create(self, setup: Setup, saved_state: SavedState) -> "EncoderBranch":
        encoders = [load_once(name) for name in self.names(setup.vocab.lang)]
        states = []
        for name, encoder in zip(self.names(setup.vocab.lang), encoders):
            usage = encoder.usage if self.prompt is None else encoder.usage._replace(prompt=self.prompt)
            log.info(f"Encoder {name}: prompt {usage.prompt!r}, {usage.pooling} pooling, windows of {usage.window}")
            state = {"config": encoder.config, "tokenizer": encoder.tokenizer, "usage": usage._asdict(), "centres": 0}
            states.append(state | {"max_pieces": self.max_pieces})
        saved_state.put(EncoderState(states))
        branch = EncoderBranch(self, saved_state, [encoder.model for encoder in encoders])
        branch.module.to(setup.device)
        if setup.corpus:
            branch.solve(setup, setup.corpus)
        elif len(sample := [doc for doc in setup.sample if len(doc)]) > 1:  # Only the linear layers will learn.
            for reader in branch.readers:
                reader.head.centre_on(reader.vectors([setup.token_type.of(sample)]))
        return branch


class EncoderInputs(NamedTuple):
    features: list[Features]
    """Each encoder's features."""
    documents: Segments
    presence: Tensor | None = None
    """[tokens] Each token's presence, from 0 to 1. If it is given, the encoders run again, for a gradient."""


class EncoderBranch(Branch):
    title = "encoders"
    prior_weight = 16.0
    path_power = 4  # Attention follows the logarithm of presence, so a word still counts at a thousandth of it.

    def __init__(self, settings: SentenceEncoderSettings, saved_state: SavedState, transformers: list[Any]) -> None:
        self.settings, self.saved_state = settings, saved_state
        self.readers = [
            EncoderReader(*pair, saved_state.labels, settings.bfloat16)
            for pair in zip(saved_state.get(EncoderState).encoders, transformers)
        ]
        self.module: Any = nn.ModuleList(self.readers)
        self.module.register_buffer("bias", torch.zeros(saved_state.labels))
        self.modules = {"encoders": self.module}

    @torch.no_grad()
    def read(self, tokens: Tokens) -> Features:
        features: Features = {}
        one_each = Segments(np.ones(len(tokens.documents)))
        for i, reader in enumerate(self.readers):
            reader_features = reader.split(tokens)
            reader_features["vectors"] = Ragged(reader.encode(reader_features).cpu().numpy(), one_each)
            features |= {f"{i} {name}": ragged for name, ragged in reader_features.items()}
        return features

    def embed(self, features: Features, batch: Batch, mode: Mode) -> EncoderInputs:
        names = "ids", "owners", "windows", "vectors"
        return EncoderInputs(
            [{name: features[f"{i} {name}"] for name in names} for i in range(len(self.readers))], batch.documents
        )

    def forward(self, inputs: EncoderInputs, mode: Mode) -> Output:
        """Return the sum of the heads' logits. Familiarity is their mean cosine to the nearest training text."""
        logits = self.module.bias
        nearness = []
        for reader, features in zip(self.readers, inputs.features):
            if inputs.presence is None:
                vectors = to_device(features["vectors"].values, logits.device)
            else:  # The special pieces and the prompt have owner -1, and so take the 1 at the end.
                owners = to_device(inputs.documents.to_flat(features["owners"]), logits.device)
                vectors = reader.encode(features, torch.cat([inputs.presence, logits.new_ones(1)])[owners])
            z = reader.head.normalise(vectors, hold_length=mode.for_evidence)
            logits = logits + reader.head(z, mode)
            nearness.append(reader.nearness(z))
        return Output(logits, familiarity=torch.stack(nearness).mean(0).cpu().numpy())

    def probe(self, inputs: EncoderInputs, scale: float) -> Probe:
        """Return a probe of each token's presence, so that the baseline is a text with no words."""
        presence = self.module.bias.new_full([inputs.documents.total], scale).requires_grad_()
        return Probe(inputs._replace(presence=presence), presence, lambda gradient: gradient.double().cpu().numpy())

    def baseline(self, like: Tensor) -> Tensor:
        return sum((reader.head.at_centre() for reader in self.readers), self.module.bias)

    def add_labels(self, count: int) -> None:
        for reader in self.readers:
            reader.head.add_labels(count)
        extend(self.module, "bias", 0, count, self.module.bias.mean().item())

    def add_to_logits(self, offsets: Tensor) -> None:
        self.module.bias += offsets

    @torch.no_grad()
    def solve(self, setup: Setup, corpus: CorpusStats) -> None:
        encode_names(self.readers, corpus.space.names, self._descriptions())
        solution = solve_heads(self.readers, setup, self.settings.limits, self._fit_unlabelled(setup.exclusive))
        self._keep(solution.readers)
        self.module.bias.copy_(solution.bias)
        self.mark_solved(solution.held_out)

    def guess(self, texts: Sequence[str], exclusive: bool) -> tuple[list[Tensor], Tensor]:
        """Centre each encoder on the texts. Return each encoder's vectors, and soft labels from the labels' names."""
        batches = OwnTokens.in_batches(texts)
        vectors = [reader.vectors(batches) for reader in self.readers]
        for reader, text_vectors in zip(self.readers, vectors):
            reader.head.centre_on(text_vectors)
        return vectors, guess_labels(self.readers, vectors, exclusive)

    def _fit_unlabelled(self, exclusive: bool) -> dict[Reader, Regression]:
        """Return, for each encoder, a regression to what the names say of the unlabelled texts."""
        texts = list(srsly.read_json(self.settings.unlabelled)) if self.settings.unlabelled else []
        # A name that says nothing has a vector of zeros, and a guess needs at least two names to choose between.
        if len(texts) < _FEWEST_UNLABELLED or self.readers[0].head.names.any(1).sum() < 2:
            return {}
        vectors, guesses = self.guess(texts[: self.settings.max_centres], exclusive)  # type: ignore[arg-type]
        zs = {reader: reader.head.normalise(text_vectors) for reader, text_vectors in zip(self.readers, vectors)}
        return {
            reader: Regression(z, KernelRidge(z, len(z), guesses).coefficients(_UNLABELLED_PENALTY))
            for reader, z in zs.items()
        }

    def _keep(self, readers: list[Reader]) -> None:
        for i in reversed(range(len(self.readers))):
            if self.readers[i] not in readers:
                del self.readers[i], self.module[i]
        self.saved_state.put(EncoderState([reader.state for reader in self.readers]))

    def resume_on(self, setup: Setup) -> None:
        if setup.corpus and all(reader.state["centres"] for reader in self.readers):
            encode_names(self.readers, setup.corpus.space.names, self._descriptions())
            self.mark_solved(continue_heads(self.readers, self.module.bias, setup.corpus, self.settings.limits))

    @torch.no_grad()
    def describe(self, tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
        """Return each document's pooled vectors, centred and joined, and its logits."""
        zs = [reader.head.normalise(reader.encode(reader.split(tokens))) for reader in self.readers]
        vectors = torch.cat([reader.head.pooled(z) for reader, z in zip(self.readers, zs)], 1)
        logits = sum((reader.head(z, Mode()) for reader, z in zip(self.readers, zs)), self.module.bias)
        return vectors.cpu().numpy(), logits.cpu().numpy()

    def _descriptions(self) -> dict[str, str]:
        return read_descriptions(self.settings.descriptions) if self.settings.descriptions else {}


def encoder_of(branches: Sequence[Branch]) -> EncoderBranch | None:
    return next((branch for branch in branches if isinstance(branch, EncoderBranch)), None)
