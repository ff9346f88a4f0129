"""The thinc shim that owns a classifier's PyTorch module."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from spacy.tokens import Doc
from spacy.vocab import Vocab
from thinc.api import Model, Optimizer, Shim

from ..decisions.confidence import NEVER
from ..errors import HanError, warn
from ..model import saving
from ..model.classifier import Classifier, ClassifierSettings
from ..model.corpus_stats import CorpusStats
from ..model.protocols import Setup
from . import updates
from .devices import current_device


class ClassifierShim(Shim):
    def __init__(self, settings: ClassifierSettings) -> None:
        super().__init__(None)
        self.settings = settings
        self.device = current_device()
        self.corpus: CorpusStats | None = None
        """The statistics from `spacy-han.ReadCorpus.v1`, until initialisation. spaCy shows a model only 10 Docs."""

    def set_module(self, module: Classifier) -> None:
        self.settings = module.settings
        self._model = module.to(self.device)

    def setup(
        self, vocab: Vocab, corpus: CorpusStats | None, sample: Sequence[Doc] = (), layers: Sequence[Model] = ()
    ) -> Setup:
        settings = self.settings
        return Setup(
            vocab,
            settings.exclusive_classes,
            settings.class_weights,
            corpus,
            sample,
            layers,
            self.device,
            settings.token_type,
        )

    @property
    def initialized(self) -> bool:
        return self._model is not None

    @property
    def module(self) -> Classifier:
        if not self.initialized:
            raise HanError(
                "This classifier is untrained: it has no weights yet. Call nlp.initialize() and train it, "
                "or load a trained pipeline."
            )
        return self._model

    def finish_update(self, optimizer: Optimizer) -> None:
        calibration = self.module.calibration
        if not self.module.will_be_calibrated and (calibration.shortcut or calibration.abstention or calibration.kept):
            if calibration.abstention and calibration.abstention.threshold < NEVER:
                warn(
                    "Training on makes the model's threshold void, so it abstains until `spacy han calibrate` has run."
                )
            self.module.calibration = calibration.outdated()
        with self.module.running(tokens=sys.maxsize):  # The step's size does not depend on the batch.
            update = updates.step if isinstance(optimizer, Optimizer) else updates.pass_gradients
            update(self.module, optimizer, self.id)

    @contextmanager
    def use_params(self, params: dict[Any, Any]) -> Iterator[None]:
        swapped = updates.averaged_parameters(self.module, params, self.id) if self.initialized else []
        originals = [(parameter, _exchange(parameter, average)) for parameter, average in swapped]
        try:
            yield
        finally:
            for parameter, original in originals:
                _exchange(parameter, original)

    def to_device(self, device_type: str, device_id: int) -> None:
        self.device = torch.device("cpu") if device_type == "cpu" else torch.device("cuda", device_id)
        if self.initialized:
            self.module.to(self.device)

    def to_bytes(self) -> bytes:
        return saving.to_bytes(self._model)

    def from_bytes(self, data: bytes) -> "ClassifierShim":
        if (module := saving.from_bytes(self.settings, data)) is not None:
            self.set_module(module)
        return self

    def __getstate__(self) -> tuple[ClassifierSettings, bytes]:
        return self.settings, self.to_bytes()

    def __setstate__(self, state: tuple[ClassifierSettings, bytes]) -> None:
        ClassifierShim.__init__(self, state[0])
        self.from_bytes(state[1])


def _exchange(parameter: torch.nn.Parameter, values: torch.Tensor) -> torch.Tensor:
    """Give a parameter these values, and return those that it had."""
    if parameter.is_cuda:  # cuDNN needs an RNN's weights to stay in its one buffer.
        previous = parameter.data.clone()
        parameter.data.copy_(values)
    else:
        previous = parameter.data
        parameter.data = values.cpu()
    return previous
