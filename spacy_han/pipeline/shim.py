"""The thinc shim that owns a classifier's PyTorch module, and its saved format.

Format 1 is a msgpack map: `format`, `facts` (JSON values), and `arrays` and `weights` as safetensors.
None of these can hold code. An uninitialised model saves `format` alone.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import safetensors.numpy
import safetensors.torch
import srsly
import torch
from safetensors import SafetensorError
from thinc.api import Optimizer, Shim

from .._util.lookup import Vocabulary
from ..errors import HanError
from ..model.classifier import Classifier, ClassifierSettings
from ..model.corpus_stats import CorpusStats
from . import updates
from .devices import current_device

FORMAT = 1
DAMAGED = "The classifier's model file is cut short or damaged. Copy or install the pipeline again."


class ClassifierShim(Shim):
    def __init__(self, settings: ClassifierSettings) -> None:
        super().__init__(None)
        self.settings = settings
        self.device = current_device()
        self.corpus: CorpusStats | None = None
        """From `spacy-han.ReadCorpus.v1`, until initialisation takes it. spaCy itself shows a model only 10 Docs."""

    def set_module(self, module: Classifier) -> None:
        self._model = module.to(self.device)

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
        with self.module.running(tokens=sys.maxsize):  # The step's size does not depend on the batch.
            updates.step(self.module, optimizer, self.id)

    @contextmanager
    def use_params(self, params: dict[Any, Any]) -> Iterator[None]:
        swapped = updates.averaged_parameters(self.module, params, self.id) if self.initialized else []
        own = [(parameter, parameter.data) for parameter, _ in swapped]
        for parameter, values in swapped:
            parameter.data = values
        try:
            yield
        finally:
            for parameter, values in own:
                parameter.data = values

    def to_device(self, device_type: str, device_id: int) -> None:
        self.device = torch.device("cpu") if device_type == "cpu" else torch.device("cuda", device_id)
        if self.initialized:
            self.module.to(self.device)

    def to_bytes(self) -> bytes:
        message: dict[str, Any] = {"format": FORMAT}
        if self.initialized:
            # Copies, because cuDNN keeps a layer's weights as views of one buffer.
            weights = {name: tensor.to("cpu", copy=True) for name, tensor in self.module.state_dict().items()}
            message["facts"] = self.module.vocabulary.facts
            message["arrays"] = safetensors.numpy.save(self.module.vocabulary.arrays)
            message["weights"] = safetensors.torch.save(weights)
        return srsly.msgpack_dumps(message)

    def from_bytes(self, data: bytes) -> "ClassifierShim":
        message: Any = srsly.msgpack_loads(data)
        if message["format"] > FORMAT:
            raise HanError(
                f"This model file has format {message['format']}, but the installed spacy-han reads only "
                f"formats up to {FORMAT}. Upgrade spacy-han."
            )
        if "weights" not in message:
            return self
        try:
            vocabulary = Vocabulary(message["facts"], safetensors.numpy.load(message["arrays"]))
            with torch.random.fork_rng(devices=[]):  # Loading must not disturb a seeded run.
                module = self.settings.load(vocabulary)
            module.load_state_dict(safetensors.torch.load(message["weights"]))
        except SafetensorError as error:
            raise HanError(DAMAGED) from error
        except (KeyError, RuntimeError) as error:
            raise HanError(
                "The saved weights do not fit the model's settings. Restore the settings that it was "
                f"trained with, or train it again. {error}"
            ) from error
        self.set_module(module)
        return self

    def __getstate__(self) -> tuple[ClassifierSettings, bytes]:
        return self.settings, self.to_bytes()

    def __setstate__(self, state: tuple[ClassifierSettings, bytes]) -> None:
        ClassifierShim.__init__(self, state[0])
        self.from_bytes(state[1])
