"""Frozen pretrained encoders, each with kernel ridge regression on its vectors and the cosine to each label's name."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import srsly
import torch
from pydantic import PositiveInt
from spacy.tokens import Doc
from spacy.vocab import Vocab
from torch import Tensor, nn

from ..._util.ragged import Ragged, Segments
from ...decisions.held_out import MOST_TO_FOLD, Prediction
from ...decisions.mixing import fit_weights
from ...errors import log
from ...io.label_files import describe_labels, read_descriptions
from ...nn.mode import Mode
from ...nn.ridge import KernelRidge, kernel
from ...nn.tensors import extend, to_device
from ...text.feature_cache import Features
from ...text.own_tokens import OwnTokens
from ...text.tokens import Tokens
from ..corpus_stats import CorpusStats
from ..pretrained import build_transformer, check_available
from ..protocols import Batch, Branch, BranchSettings, Output, Probe, Setup
from ..vocabulary import Vocabulary
from .encoder_cache import load_once
from .encoder_reader import Reader
from .zero_shot import guess_labels

# The first is better at sentiment and the second at intents. Together they are as good as the better one.
ENGLISH = ["intfloat/e5-small-v2", "sentence-transformers/all-MiniLM-L6-v2"]
MULTILINGUAL = ["sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]

_PENALTIES = (0.03, 0.1, 0.3, 1.0)
_PRIOR_WEIGHTS = (1, 0.25, 0.25)
_UNLABELLED_PENALTY = 1.0
_FEWEST_UNLABELLED = 50
_SMALLEST_SHARE = 0.05  # An encoder with less weight in the mix is not worth running.
_LOGITS_PER_SCORE = 8.0  # About what the fitted weights come to, so that the pull toward the prior is fair.


class EncoderState(NamedTuple):
    encoders: list[dict[str, Any]]
    """Each one's `config`, `tokenizer`, `usage`, `penalty`, number of `centres`, and how many are `unlabelled`."""


class SentenceEncoderSettings(BranchSettings):
    """A branch of frozen pretrained encoders, with kernel ridge regression and the labels' names on top.

    name: One or more Hugging Face names or folders. None takes the default for the language. Only training reads it.
    prompt: What each window starts with. None takes each encoder's own.
    descriptions: A table of labels and their descriptions, which stand in for the names. Only training reads it.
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
    max_centres: PositiveInt = 2500
    max_documents: PositiveInt = 50_000
    bfloat16: Literal["never", "training", "always"] = "never"
    unlabelled: str | None = None

    def names(self, lang: str) -> list[str]:
        return [self.name] if isinstance(self.name, str) else self.name or (ENGLISH if lang == "en" else MULTILINGUAL)

    def check(self, lang: str) -> None:
        for name in self.names(lang):
            check_available(name)

    def load(self, vocabulary: Vocabulary) -> "EncoderBranch":
        transformers = [build_transformer(state["config"]) for state in vocabulary.get(EncoderState).encoders]
        return EncoderBranch(self, vocabulary, transformers)

    def create(self, setup: Setup, vocabulary: Vocabulary) -> "EncoderBranch":
        encoders = [load_once(name) for name in self.names(setup.vocab.lang)]
        states = []
        for name, one in zip(self.names(setup.vocab.lang), encoders):
            usage = one.usage if self.prompt is None else one.usage._replace(prompt=self.prompt)
            log.info(f"Encoder {name}: prompt {usage.prompt!r}, {usage.pooling} pooling, windows of {usage.window}")
            states.append({"config": one.config, "tokenizer": one.tokenizer, "usage": usage._asdict(), "centres": 0})
        vocabulary.put(EncoderState(states))
        branch = EncoderBranch(self, vocabulary, [one.model for one in encoders])
        branch.module.to(setup.device)
        if setup.corpus:
            branch.solve(setup, setup.corpus)
        elif len(sample := [doc for doc in setup.sample if len(doc)]) > 1:  # Only the linear layers will learn.
            for reader in branch.readers:
                reader.head.centre_on(reader.vectors([setup.token_type.of(sample)]))
        return branch


class Regression(NamedTuple):
    centres: Tensor
    coefficients: Tensor


class Candidate(NamedTuple):
    """What one encoder says of rows that its regression did not learn from."""

    scores: Tensor
    """[documents, parts, labels] Its regression, the cosines to the names, and any regression on unlabelled texts."""
    nearness: Tensor


class Weights(NamedTuple):
    parts: np.ndarray
    """[encoders, parts]"""
    bias: float
    loss: float


class Inputs(NamedTuple):
    features: list[Features]
    """For each encoder."""
    documents: Segments
    presence: Tensor | None = None
    """[tokens] With it, the encoders run again, for a gradient."""


class EncoderBranch(Branch):
    prior_weight = 16.0
    path_power = 4  # Attention follows the logarithm of presence, so a word still counts at a thousandth of it.

    def __init__(self, settings: SentenceEncoderSettings, vocabulary: Vocabulary, transformers: list[Any]) -> None:
        self.settings, self.vocabulary = settings, vocabulary
        self.readers = [
            Reader(*pair, vocabulary.labels, settings.bfloat16)
            for pair in zip(vocabulary.get(EncoderState).encoders, transformers)
        ]
        self.module: Any = nn.ModuleList(self.readers)
        self.module.register_buffer("bias", torch.zeros(vocabulary.labels))
        self.modules = {"encoders": self.module}

    @torch.no_grad()
    def read(self, tokens: Tokens) -> Features:
        features: Features = {}
        one_each = Segments(np.ones(len(tokens.documents)))
        for i, reader in enumerate(self.readers):
            own = reader.split(tokens)
            own["vectors"] = Ragged(reader.encode(own).cpu().numpy(), one_each)
            features |= {f"{i} {name}": ragged for name, ragged in own.items()}
        return features

    def embed(self, features: Features, batch: Batch, mode: Mode) -> Inputs:
        names = "ids", "owners", "windows", "vectors"
        return Inputs(
            [{name: features[f"{i} {name}"] for name in names} for i in range(len(self.readers))], batch.documents
        )

    def forward(self, inputs: Inputs, mode: Mode) -> Output:
        """Familiarity is the cosine to the nearest training text."""
        logits = self.module.bias
        nearness = []
        for reader, features in zip(self.readers, inputs.features):
            if inputs.presence is None:
                vectors = to_device(features["vectors"].values, logits.device)
            else:  # The special pieces and the prompt have owner -1, and so take the 1 at the end.
                owners = to_device(inputs.documents.to_flat(features["owners"]), logits.device)
                vectors = reader.encode(features, torch.cat([inputs.presence, logits.new_ones(1)])[owners])
            z = reader.head.normalise(vectors)
            logits = logits + reader.head(z, mode)
            nearness.append(reader.nearness(z))
        return Output(logits, familiarity=torch.stack(nearness).mean(0).cpu().numpy())

    def probe(self, inputs: Inputs, scale: float) -> Probe:
        """A token's input is its presence, so the baseline is a text with no words."""
        presence = self.module.bias.new_full([inputs.documents.total], scale).requires_grad_()
        return Probe(inputs._replace(presence=presence), presence, lambda gradient: gradient.double().cpu().numpy())

    def add_labels(self, count: int) -> None:
        for reader in self.readers:
            for name, dim in ("coefficients", 1), ("names", 0), ("linear", 0):
                extend(reader.head, name, dim, count, 0.0)
        extend(self.module, "bias", 0, count, self.module.bias.mean().item())

    def add_to_logits(self, offsets: Tensor) -> None:
        self.module.bias += offsets

    @torch.no_grad()
    def solve(self, setup: Setup, corpus: CorpusStats) -> None:
        """Held-out scores choose each regression's penalty, and then the weights of all the parts."""
        self.encode_names(corpus.space.names, self._descriptions())
        batches, targets = self._sample(corpus)
        groups = corpus.groups[: min(len(targets), MOST_TO_FOLD if corpus.small else self.settings.max_centres)]
        copies = to_device(corpus.copies[: len(targets)], targets.device)
        weigh = partial(
            _weigh,
            targets=corpus.targets[: len(groups)],
            exclusive=setup.exclusive,
            copies=corpus.copies[: len(groups)],
        )
        unlabelled = self._fit_unlabelled(setup.exclusive)
        candidates = {
            reader: self._fit_reader(
                reader, batches, targets, copies, groups, weigh, unlabelled.get(reader), corpus.small
            )
            for reader in self.readers
        }
        scores, weights = _choose_parts(candidates, weigh)
        self._keep(list(scores))
        parts = _LOGITS_PER_SCORE * targets.new_tensor(weights.parts)
        for reader, own in zip(self.readers, parts):
            reader.head.weights.copy_(own[:2])
            if len(own) > 2:
                reader.add_unlabelled(*unlabelled[reader], own[2])
        self.module.bias.fill_(weights.bias)
        if setup.class_weights:  # Taking the labels' base rates out of the logits does what weighting the loss would.
            true = targets.nansum(0) + 1
            false = (1 - targets).nansum(0) + 1
            self.module.bias += (true.mean() / true).log() if setup.exclusive else (false / true).log() / 2
        self.solved = True
        if corpus.small:
            logits = torch.einsum("dpl,p->dl", torch.cat(list(scores.values()), 1), parts.flatten()) + self.module.bias
            nearness = torch.stack([candidates[reader].nearness for reader in scores]).mean(0)
            self.held_out = partial(Prediction, logits.cpu().numpy(), nearness.cpu().numpy())

    def _fit_reader(
        self,
        reader: Reader,
        batches: Sequence[Tokens],
        targets: Tensor,
        copies: Tensor,
        groups: np.ndarray,
        weigh: Callable[[list[Tensor]], Weights],
        unlabelled: Regression | None,
        is_small: bool,
    ) -> Candidate:
        """Sets its regression. The first rows, which `groups` covers, are scored."""
        most = self.settings.max_centres
        vectors = reader.vectors(batches)
        if unlabelled is None:
            reader.head.centre_on(vectors[:most])
        z = torch.cat([reader.head.normalise(part) for part in vectors.split(4096)])
        del vectors
        scored = z[: len(groups)]
        ridge = KernelRidge(z, most, targets, copies)
        cosines = reader.head.name_cosines(scored)
        trials = {penalty: torch.stack([ridge.held_out(penalty, groups), cosines], 1) for penalty in _PENALTIES}
        penalty = min(trials, key=lambda one: weigh([trials[one]]).loss)
        reader.set_regression(z[:most], ridge.coefficients(penalty))
        reader.state["penalty"] = penalty
        scores = trials[penalty]
        if unlabelled:  # Its guesses owe nothing to the labels, so they are held out from every row.
            guesses = kernel(scored, unlabelled.centres) @ unlabelled.coefficients
            scores = torch.cat([scores, guesses[:, None]], 1)
        same_group = to_device(groups[:, None] == groups[:most], z.device)
        return Candidate(scores, reader.nearness(scored, same_group) if is_small else scored[:0, 0])

    def guess(self, texts: Sequence[str], exclusive: bool) -> tuple[list[Tensor], Tensor]:
        """Centres each encoder on the texts. Returns each one's vectors, and soft labels from the labels' names."""
        batches = OwnTokens.in_batches(texts)
        vectors = [reader.vectors(batches) for reader in self.readers]
        for reader, own in zip(self.readers, vectors):
            reader.head.centre_on(own)
        return vectors, guess_labels(self.readers, vectors, exclusive)

    def _fit_unlabelled(self, exclusive: bool) -> dict[Reader, Regression]:
        """For each encoder, a regression to what the names say of the unlabelled texts."""
        texts = list(srsly.read_json(self.settings.unlabelled)) if self.settings.unlabelled else []
        if len(texts) < _FEWEST_UNLABELLED or self.readers[0].head.names.any(1).sum() < 2:
            return {}
        vectors, guesses = self.guess(texts[: self.settings.max_centres], exclusive)  # type: ignore[arg-type]
        zs = {reader: reader.head.normalise(own) for reader, own in zip(self.readers, vectors)}
        return {
            one: Regression(z, KernelRidge(z, len(z), guesses).coefficients(_UNLABELLED_PENALTY))
            for one, z in zs.items()
        }

    def _keep(self, readers: list[Reader]) -> None:
        for i in reversed(range(len(self.readers))):
            if self.readers[i] not in readers:
                del self.readers[i], self.module[i]
        self.vocabulary.put(EncoderState([reader.state for reader in self.readers]))

    @torch.no_grad()
    def resume_on(self, setup: Setup) -> None:
        """Fits what the new rows need added, while the old centres ask for no change. That equals a fit to both."""
        if setup.corpus is None or not all(reader.state["centres"] for reader in self.readers):
            return
        self.encode_names(setup.corpus.space.names, self._descriptions())
        batches, targets = self._sample(setup.corpus)
        logits = self.module.bias
        for reader in self.readers:
            head = reader.head
            new = reader.head.normalise(reader.vectors(batches))
            old = len(reader.head.centres)
            z = torch.cat([head.centres, new])
            centres = old + self.settings.max_centres
            penalty = reader.state["penalty"]
            residuals = torch.cat([torch.zeros_like(head.coefficients), targets - head.regression(new)])
            copies = np.append(np.ones(old, np.float32), setup.corpus.copies[: len(new)])
            ridge = KernelRidge(z, centres, residuals, to_device(copies, z.device))
            if setup.corpus.small:
                changes = ridge.held_out(penalty, np.append(np.arange(old), old + setup.corpus.groups))[old:]
                logits = logits + head(new, Mode()) + head.weights[0] * changes
            coefficients = ridge.coefficients(penalty)
            coefficients[:old] += head.coefficients
            reader.set_regression(z[:centres], coefficients)
        if setup.corpus.small:
            self.held_out = partial(Prediction, logits.cpu().numpy(), np.zeros(len(logits)))
        self.solved = True

    @torch.no_grad()
    def describe(self, tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
        """Each document's pooled vectors, centred and joined, and its logits."""
        zs = [reader.head.normalise(reader.encode(reader.split(tokens))) for reader in self.readers]
        vectors = torch.cat([reader.head.pooled(z) for reader, z in zip(self.readers, zs)], 1)
        logits = sum((reader.head(z, Mode()) for reader, z in zip(self.readers, zs)), self.module.bias)
        return vectors.cpu().numpy(), logits.cpu().numpy()

    def _sample(self, corpus: CorpusStats) -> tuple[Sequence[Tokens], Tensor]:
        """Whole batches, up to about `max_documents`, and their targets."""
        ends = np.cumsum([len(tokens.documents) for tokens in corpus.batches])
        count = (
            len(ends) if corpus.small else min(len(ends), int(np.searchsorted(ends, self.settings.max_documents)) + 1)
        )
        return corpus.batches[:count], to_device(corpus.targets[: ends[count - 1]], self.module.bias.device)

    def _descriptions(self) -> dict[str, str]:
        return read_descriptions(self.settings.descriptions) if self.settings.descriptions else {}

    def encode_names(self, labels: Sequence[str], descriptions: Mapping[str, str]) -> None:
        """A label that already has a vector keeps it, unless it is given a description."""
        texts = describe_labels(labels, descriptions)
        known = self.readers[0].head.names.any(1)
        if wanted := [i for i, text in enumerate(texts) if text and (text in descriptions.values() or not known[i])]:
            vocab = Vocab()
            tokens = Tokens.of([Doc(vocab, words=[texts[i]], spaces=[False]) for i in wanted])
            for reader in self.readers:
                reader.head.names[wanted] = reader.encode(reader.split(tokens))[:, -1]


def _weigh(scores: list[Tensor], targets: np.ndarray, exclusive: bool, copies: np.ndarray) -> Weights:
    """For each encoder's [documents, parts, labels]."""
    prior = np.tile(_PRIOR_WEIGHTS[: scores[0].shape[1]], len(scores)) / len(scores)
    logits = _LOGITS_PER_SCORE * torch.cat(scores, 1).cpu().numpy()
    weights, bias, loss = fit_weights(logits, targets, prior, exclusive, bias=-_LOGITS_PER_SCORE / 2, rows=copies)
    return Weights(weights.reshape(len(scores), -1), bias, loss)


def _choose_parts(
    candidates: dict[Reader, Candidate], weigh: Callable[[list[Tensor]], Weights]
) -> tuple[dict[Reader, Tensor], Weights]:
    """Leaves out the unlabelled texts unless they lower the loss, and any encoder with little weight."""
    counts = range(2, next(iter(candidates.values())).scores.shape[1] + 1)
    fits = {count: weigh([one.scores[:, :count] for one in candidates.values()]) for count in counts}
    count = min(fits, key=lambda count: fits[count].loss)
    scores = {reader: one.scores[:, :count] for reader, one in candidates.items()}
    spreads = np.array([own.std(0, correction=0).mean(1).tolist() for own in scores.values()])
    shares = (fits[count].parts * spreads).sum(1)
    kept = dict(compress(scores.items(), shares >= min(_SMALLEST_SHARE * shares.sum(), shares.max())))
    return kept, fits[count] if len(kept) == len(scores) else weigh(list(kept.values()))


def encoder_of(branches: Sequence[Branch]) -> EncoderBranch | None:
    return next((branch for branch in branches if isinstance(branch, EncoderBranch)), None)
