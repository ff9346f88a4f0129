"""The thinc shim that owns a classifier's PyTorch module, and its saved format.

Format 1 is a msgpack map: `format`, `facts` (JSON values), and `arrays` and `weights` as safetensors.
None of these can hold code. An uninitialised model saves `format` alone.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import safetensors.numpy
import safetensors.torch
import srsly
import torch
from safetensors import SafetensorError
from thinc.api import Optimizer, Shim

from ..errors import HanError
from ..features.census import Census
from ..features.featurizer import Featurizer
from ..nn.classifier import Classifier
from ..settings import Settings
from . import updates
from .devices import current_device
from .parts import Inventory, assemble

FORMAT = 1
DAMAGED = "The classifier's model file is cut short or damaged. Copy or install the pipeline again."


class ClassifierShim(Shim):
    def __init__(self, settings: Settings) -> None:
        super().__init__(None)
        self.settings = settings
        self.device = current_device()
        self.take_census: Callable[[], Census | None] = lambda: None
        """Replaced by `spacy-han.ReadCorpus.v1`, to let initialisation see more than 10 Docs."""

    def set_parts(self, inventory: Inventory, featurizer: Featurizer, module: Classifier) -> None:
        self.inventory, self.featurizer, self._model = inventory, featurizer, module.to(self.device)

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

    def add_labels(self, total: int) -> None:
        self.module.add_labels(total - self.inventory.facts["labels"])
        self.inventory.facts["labels"] = total

    def finish_update(self, optimizer: Optimizer) -> None:
        updates.step(self.module, optimizer, self.id)
        self.module.weights_changed()

    @contextmanager
    def use_params(self, params: dict[Any, Any]) -> Iterator[None]:
        swapped = updates.averaged_parameters(self.module, params, self.id) if self.initialized else []

        def assign(pairs: list[tuple[torch.nn.Parameter, torch.Tensor]]) -> None:
            for parameter, values in pairs:
                parameter.data = values
            if pairs:
                self.module.weights_changed()

        own = [(parameter, parameter.data) for parameter, _ in swapped]
        assign(swapped)
        try:
            yield
        finally:
            assign(own)

    def to_device(self, device_type: str, device_id: int) -> None:
        self.device = torch.device("cpu") if device_type == "cpu" else torch.device("cuda", device_id)
        if self.initialized:
            self.module.to(self.device).weights_changed()

    def to_bytes(self) -> bytes:
        message: dict[str, Any] = {"format": FORMAT}
        if self.initialized:
            # Copies, because cuDNN keeps a layer's weights as views of one buffer.
            weights = {name: tensor.to("cpu", copy=True) for name, tensor in self.module.state_dict().items()}
            message["facts"] = self.inventory.facts
            message["arrays"] = safetensors.numpy.save(self.inventory.arrays)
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
            inventory = Inventory(message["facts"], safetensors.numpy.load(message["arrays"]))
            with torch.random.fork_rng(devices=[]):  # Loading must not disturb a seeded run.
                featurizer, module = assemble(self.settings, inventory)
            module.load_state_dict(safetensors.torch.load(message["weights"]))
        except SafetensorError as error:
            raise HanError(DAMAGED) from error
        except (KeyError, RuntimeError) as error:
            raise HanError(
                "The saved weights do not fit the model's settings. Restore the settings that it was "
                f"trained with, or train it again. {error}"
            ) from error
        self.set_parts(inventory, featurizer, module)
        return self

    def __getstate__(self) -> tuple[Settings, bytes]:
        return self.settings, self.to_bytes()

    def __setstate__(self, state: tuple[Settings, bytes]) -> None:
        ClassifierShim.__init__(self, state[0])
        self.from_bytes(state[1])
