"""The network branch when it starts from pretrained weights: a HAN that gives a vector, and a head that scores it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...decisions.held_out import MOST_TO_FOLD, SMALL_CORPUS
from ...nn.kernel_head import KernelHead
from ...nn.mode import Mode
from ...nn.prediction import HeadPredictor, WeightCache
from ...nn.tensors import extend, to_device
from ...text.feature_cache import Features
from ...text.tokens import Tokens
from ..corpus_stats import CorpusStats
from ..network_settings import CommonNetworkSettings
from ..pretrained_network import PretrainedNetwork, Shape
from ..protocols import Batch, Embedding, Output, Predicted, Setup
from ..saved_state import SavedState
from ..starting_point import LONG_TEXT
from .network_branch import NEW_LABEL_BIAS, NetworkBranch, NetworkInputs
from .ridge_fitting import Limits, Reader, continue_heads, encode_names, solve_heads

# More centres would cost a short text more time than the network does.
_LIMITS = Limits(centres=1008, documents=MOST_TO_FOLD)
_FEWEST_TO_TUNE = 200
_BATCHES_FOR_HEAD = 16
_HEAD_SCALE = 3.5  # Logits for a cosine of 1, for each unit of log(labels).
# Pretraining taught attention little, since a lone sentence has few words to pass over.
_ATTENTION_RATE_SCALE = 2.5
_NETWORK_RATE_SCALE = 0.75
# The network was pretrained with almost no dropout. So the table gets this share of the config's, and the rest none.
_EMBED_SHARE = 0.5
# The branch's weight in the mix before any fit, beside solved n-grams, which have 4.
_SOLVED_PRIOR_WEIGHT = 12.0
_TUNED_PRIOR_WEIGHT = 3.0


class PretrainedState(NamedTuple):
    pretrained_network: dict[str, Any] | None = None
    """The network's `shape` and `prior_weight`, and what a `Reader` saves. None if it started from scratch."""


class PretrainedBranch(NetworkBranch, Reader):
    is_pretrained = True

    def __init__(self, settings: CommonNetworkSettings, saved_state: SavedState, embedding: Embedding) -> None:
        state = saved_state.get(PretrainedState).pretrained_network
        assert state is not None
        self.state = state
        shape = Shape(**state["shape"])
        super().__init__(settings, embedding, shape.build(embedding.width), settings.sentence_rule)
        self.network.learn_rate_scale = _NETWORK_RATE_SCALE  # type: ignore[assignment]
        for pooling in self.network.word_pooling, self.network.sentence_pooling:
            pooling.learn_rate_scale = _ATTENTION_RATE_SCALE  # type: ignore[union-attr]
        self._start_rows: tuple[Tensor, Tensor, bool] | None = None
        """The normalised vectors and the targets that the head starts from, and whether the labels are exclusive."""
        self.head = KernelHead((1, shape.outputs), state["centres"], saved_state.labels)
        self.head.bias = nn.Parameter(torch.zeros(saved_state.labels))
        self.modules["head"] = self.head
        self._head_predictor = WeightCache([self.head], lambda: HeadPredictor(self.head, self.bias))

    @classmethod
    def create(
        cls, settings: CommonNetworkSettings, network: PretrainedNetwork, setup: Setup, saved_state: SavedState
    ) -> "PretrainedBranch":
        network.describe_tables(saved_state)
        corpus = setup.corpus
        is_small = corpus is not None and corpus.small
        is_solved = corpus is not None and is_small and not _is_worth_tuning(corpus)
        weight = _SOLVED_PRIOR_WEIGHT if is_solved else _TUNED_PRIOR_WEIGHT if is_small else 1.0
        saved_state.put(PretrainedState({"shape": network.shape._asdict(), "centres": 0, "prior_weight": weight}))
        branch = cls(settings, saved_state, settings.embed.load(saved_state))
        pretrained = nn.ModuleDict({"embedding": branch.embedding.module, "network": branch.network})
        pretrained.load_state_dict(network.weights)
        for module in branch.modules.values():
            module.to(setup.device)
        branch.wants_words = corpus is None
        if corpus:
            branch.embedding.add_words(corpus.batches, rare=False)
            if is_solved:
                branch._solve(setup, corpus)
            else:
                vectors = branch.vectors(corpus.batches[:_BATCHES_FOR_HEAD])
                branch.start_head(vectors, to_device(corpus.targets[: len(vectors)], vectors.device), setup.exclusive)
        return branch

    @property
    def bias(self) -> Any:
        return self.head.bias

    @property
    def prior_weight(self) -> float:  # type: ignore[override]
        return self.state["prior_weight"]

    def embed(self, features: Features, batch: Batch, mode: Mode) -> NetworkInputs:
        return super().embed(features, batch, Mode(mode.learn, mode.dropout * _EMBED_SHARE))

    def forward(self, inputs: NetworkInputs, mode: Mode) -> Output:
        """Return the head's logits. Familiarity is the cosine to the nearest training text, if the head keeps any."""
        vectors, attention, *_ = super().forward(inputs, Mode(mode.learn, for_evidence=mode.for_evidence))
        z = self.head.normalise(vectors[:, None], hold_length=mode.for_evidence)
        logits = self.head(z, mode) + mode.weight(self.bias)
        return Output(logits, attention, None if mode.learn else self.nearness(z).cpu().numpy())

    def predict(self, features: Features, batch: Batch) -> Predicted | None:
        if (encoded := super().predict(features, batch)) is None:
            return None
        # The network's outputs, in `encoded.logits`, are the document vectors.
        logits, nearness = self._head_predictor.get()(encoded.logits)
        return Predicted(logits, encoded.attention, nearness)

    @torch.no_grad()
    def vectors(self, batches: Sequence[Tokens]) -> Tensor:
        return torch.cat([self.encode(self.read(tokens), Batch(tokens.documents, {}, tokens)) for tokens in batches])

    def encode(self, features: Features, batch: Batch) -> Tensor:
        """Return the document vectors [documents, 1, width]."""
        # This network's outputs are document vectors, though the base class calls them logits.
        if encoded := super().predict(features, batch):
            return torch.from_numpy(encoded.logits)[:, None]
        return super().forward(self.embed(features, batch, Mode()), Mode()).logits[:, None]

    def baseline(self, like: Tensor) -> Tensor:
        return self.head.at_centre() + self.bias.detach()

    def add_labels(self, count: int) -> None:
        self.head.add_labels(count)
        # A head that has centres is a regression, which learns a new label's base rate itself.
        extend(self.head, "bias", 0, count, self.bias.mean().item() if self.state["centres"] else NEW_LABEL_BIAS)

    def add_words(self, batches: Sequence[Tokens]) -> bool:
        """Add rows for the frequent unknown words, and return whether any came.

        A rare word is better read by its stem. It gets a row only if texts come a step at a time and cannot be counted.
        """
        return self.embedding.add_words(batches, rare=self.wants_words)

    def add_to_logits(self, offsets: Tensor) -> None:
        with torch.no_grad():
            self.bias.add_(offsets)

    def resume_on(self, setup: Setup) -> None:
        if setup.corpus and setup.corpus.small and self.state["centres"]:
            encode_names([self], setup.corpus.space.names, {})
            self.mark_solved(continue_heads([self], self.bias, setup.corpus, _LIMITS))

    @torch.no_grad()
    def _solve(self, setup: Setup, corpus: CorpusStats) -> None:
        encode_names([self], corpus.space.names, {})
        solution = solve_heads([self], setup, _LIMITS, {})
        self.bias.copy_(solution.bias)
        self.mark_solved(solution.held_out)

    @torch.no_grad()
    def start_head(self, vectors: Tensor, targets: Tensor, exclusive: bool) -> None:
        """Prepare the head for gradient steps, from the vectors and targets of the corpus's first documents."""
        self.head.centre_on(vectors)
        self._start_rows = self.head.normalise(vectors), targets.nan_to_num(), exclusive
        self.leave_out(np.zeros(len(vectors), bool))

    @torch.no_grad()
    def leave_out(self, documents: np.ndarray) -> None:
        """Start the head as the cosine to each label's mean vector, without the masked `documents`.

        A random head's gradient would harm the network.
        """
        if self._start_rows is None:
            return
        z, targets, exclusive = self._start_rows
        targets = targets[kept := to_device(~documents[: len(z)], z.device)]
        self.head.linear.copy_(_HEAD_SCALE * np.log(max(2, targets.shape[1])) * F.normalize(targets.T @ z[kept]))
        shares = (targets.sum(0) + 0.5) / (len(targets) + 1)
        self.bias.copy_(shares.log() if exclusive else shares.logit())


def _is_worth_tuning(corpus: CorpusStats) -> bool:
    """Return whether a corpus whose n-grams are solved has enough to teach the network itself.

    In a long text most words are beside the point, and only steps can teach attention which those are.
    """
    documents = len(corpus.targets)
    is_long = sum(map(len, corpus.batches)) > LONG_TEXT * documents
    return documents > SMALL_CORPUS or is_long and documents >= _FEWEST_TO_TUNE
