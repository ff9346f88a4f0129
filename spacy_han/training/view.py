from typing import Any

from spacy.language import Language
from spacy.training import Example

from ..bridge.pipes import thinc_models
from .ranks import Ranks


class PipelineView:
    """A pipeline as spaCy's loop sees it. It stands first among its own components, to sum over ranks."""

    is_trainable = True

    def __init__(self, nlp: Language, ranks: Ranks, frozen: list[str]) -> None:
        self.nlp, self.ranks, self.use_params = nlp, ranks, nlp.use_params
        self.trained: list[Any] = [
            pipe for name, pipe in nlp.pipeline if name not in frozen and hasattr(pipe, "update")
        ]
        self.model = [model for name, model in thinc_models(nlp).items() if name not in frozen]
        self.pipeline = [("", self), *nlp.pipeline]

    def update(self, examples: list[Example], *, drop: float, losses: dict[str, float], **options: Any) -> None:
        """`nlp.update` copies every example, at a fifth of a step's time. Only annotating needs the copies."""
        if options["annotates"]:
            self.nlp.update(examples, drop=drop, losses=losses, **options)
        else:
            for pipe in self.trained:
                pipe.update(examples, drop=drop, sgd=None, losses=losses)

    def finish_update(self, optimizer: Any) -> None:
        if self.ranks.world > 1:
            self.ranks.sum_gradients(self.model)
