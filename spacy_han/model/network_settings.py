"""The settings that both attention networks have."""

from abc import abstractmethod
from typing import ClassVar

from .._util.ragged import Ragged
from ..text.sentences import SentenceRule
from ..text.tokens import Tokens
from .embeddings.tok2vec import Tok2VecSettings
from .protocols import BranchSettings, EmbeddingSettings, PartSettings

LONGEST_SENTENCE = 200


# The docstring has no summary, since `pipeline/architectures.py` appends it to each network's.
class CommonNetworkSettings(BranchSettings):
    """pretrained: True for the pretrained network, false to start from scratch, or the file of another such network.
        None takes it wherever it fits and gains. Only training reads this.
    skip_whitespace: Whether the network passes over whitespace tokens. None is yes, unless a saved model did not.
    """

    units: ClassVar[tuple[str, ...]]
    """The kinds of table whose pretrained network this architecture can start from."""

    embed: EmbeddingSettings = Tok2VecSettings()
    pretrained: bool | str | None = None
    skip_whitespace: bool | None = None

    @abstractmethod
    def find_sentences(self, tokens: Tokens) -> Ragged: ...

    @property
    def sentence_rule(self) -> SentenceRule:
        """Return the rule that cuts a text into the sentences that a HAN reads."""
        return SentenceRule("auto", LONGEST_SENTENCE)

    @property
    def needs_docs(self) -> bool:
        return isinstance(self.embed, Tok2VecSettings) or getattr(self, "sentences", None) == "doc"

    def parts(self) -> list[PartSettings]:
        return [self, self.embed]
