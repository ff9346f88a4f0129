"""The choice between starting a new network from pretrained weights and starting it from scratch."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._util.hashing import Lookup
from ..errors import HanError
from ..text.characters import read_characters
from ..text.own_tokens import OwnTokens
from ..text.tokens import Tokens
from .network_settings import CommonNetworkSettings
from .pretrained_network import PretrainedNetwork, shipped_network

TEXTS_TO_JUDGE_BY = 256
# docs/pretrained.md has the measurements behind the next three limits.
LONG_TEXT = 64
"""The mean number of tokens in a document above which a corpus counts as one of long texts."""
_MOST_LONG_TEXTS = 30_000
_LEAST_KNOWN_SHARE = 0.7


class Circumstances(NamedTuple):
    """The facts about a pipeline and its corpus that decide how a network starts."""

    lang: str
    token_type: type[Tokens]
    has_vectors: bool
    sample: Tokens | None = None
    """Some of the training documents, drawn at random, if they are known."""
    documents: int = 0
    """The number of training documents in all."""


class Start(NamedTuple):
    network: PretrainedNetwork | None
    """The network to start from, or None for a start from scratch."""
    reason: str | None = None
    """The reason for a start from scratch, unless the config asks for one."""

    @property
    def message(self) -> str | None:
        if self.network:
            return "The network starts from its pretrained weights."
        return self.reason and f"The network starts from scratch, because {self.reason}."


def choose_start(settings: CommonNetworkSettings, circumstances: Circumstances) -> Start:
    """Choose the pretrained network wherever it fits and is known to gain. If the config insists, it need only fit."""
    has_table = settings.embed.unit is not None  # A transformer or a tok2vec layer cannot take a pretrained table.
    if settings.pretrained is False or settings.pretrained is None and not has_table:
        return Start(None)
    path = Path(settings.pretrained) if isinstance(settings.pretrained, str) else shipped_network(circumstances.lang)
    if path is None:
        return _from_scratch(settings, f"there is no pretrained one for the language '{circumstances.lang}'")
    if names := [*settings.own_shape(), *settings.embed.own_shape()]:
        return _from_scratch(settings, f"the config sets its own {' and '.join(names)}")
    if circumstances.token_type is not OwnTokens:
        return _from_scratch(settings, "the pretrained one needs own_tokens, fold_unicode and the latest text_rules")
    network = PretrainedNetwork.read(path)
    if network.unit != settings.embed.unit or network.unit not in settings.units:
        return _from_scratch(settings, f"the pretrained one reads {network.unit}, and this architecture is another")
    reason = None if settings.pretrained else _reason_for_no_gain(network, circumstances)
    return Start(None if reason else network, reason)


def _from_scratch(settings: CommonNetworkSettings, reason: str) -> Start:
    """Return a start from scratch for this reason, or raise if the config insists on pretrained weights."""
    if settings.pretrained:
        raise HanError(f"The network cannot start from pretrained weights: {reason}. Change that, or `pretrained`.")
    return Start(None, reason)


def _reason_for_no_gain(network: PretrainedNetwork, circumstances: Circumstances) -> str | None:
    if circumstances.has_vectors:
        return "it is given word vectors"
    if not isinstance(circumstances.sample, OwnTokens):
        return None
    if (share := _known_share(network, circumstances.sample)) < _LEAST_KNOWN_SHARE:
        return f"the pretrained one knows only {share:.0%} of these {network.unit}"
    if circumstances.documents > _MOST_LONG_TEXTS and circumstances.sample.documents.lengths.mean() > LONG_TEXT:
        return "on this many long texts that is as accurate, and the model is faster"
    return None


def _known_share(network: PretrainedNetwork, sample: OwnTokens) -> float:
    """Return the share of the sample's words or characters that the table lists. Numbers and marks do not count."""
    if network.unit == "characters":
        keys = codes = read_characters(sample).codes
    else:
        keys = sample.lower
        codes = sample.codes[sample.bounds[:, 0]]
    # A word is judged by its first character. A key that the table does not list gets row 0.
    is_letter = np.array([chr(code).isalpha() for code in codes.tolist()])
    return float((Lookup(network.keys[network.unit], spare=1)(keys[is_letter]) > 0).mean()) if is_letter.any() else 1.0
