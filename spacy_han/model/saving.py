"""A classifier's saved file.

Format 3 is a msgpack map: `format`, `facts` (JSON values), and `arrays` and `weights` as safetensors. Among the
weights, an embedding's table may be a `PackedTable`. None of these can hold code.
An uninitialised model saves `format` alone.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import srsly
import torch
from numpy.typing import ArrayLike
from safetensors import SafetensorError

from .. import migrations
from ..decisions.calibration import Calibration, Shortcut
from ..decisions.confidence import Abstention
from ..decisions.kept_scores import KeptScores
from ..errors import DamagedFile, HanError, is_out_of_memory
from ..labels.rules import Rules
from ..nn.quantization import pack_tables, unpack_tables
from .classifier import Classifier, ClassifierSettings
from .saved_state import SavedState

FORMAT = 3
_KEPT, _KEPT_ALONE = "kept scores: ", "kept scores of texts alone: "
DAMAGED = "The classifier's model file is cut short or damaged. Copy or install the pipeline again."


def to_bytes(classifier: Classifier | None) -> bytes:
    message: dict[str, Any] = {"format": FORMAT}
    if classifier is not None:
        saved_state = classifier.saved_state
        calibration = classifier.calibration
        # Copies, because cuDNN keeps a layer's weights as views of one buffer.
        weights = {name: tensor.to("cpu", copy=True) for name, tensor in classifier.state_dict().items()}
        weights |= {"mix": torch.tensor(calibration.mix), "offsets": torch.tensor(calibration.offsets)}
        facts = {"labels": saved_state.labels, "switches": classifier.settings.switches(), **_facts_of(calibration)}
        if alone := calibration.text_alone:
            facts["text_alone"] = {"mix": alone.mix.tolist(), "offsets": alone.offsets.tolist(), **_facts_of(alone)}
        kept = _kept_arrays(calibration, _KEPT) | (_kept_arrays(alone, _KEPT_ALONE) if alone else {})
        message["facts"] = saved_state.states | facts
        message["arrays"] = safetensors.numpy.save(saved_state.arrays | kept)
        message["weights"] = safetensors.torch.save(pack_tables(weights))
    return srsly.msgpack_dumps(message)


def from_bytes(settings: ClassifierSettings, data: bytes) -> Classifier | None:
    """Return the classifier in a model file, or None if it was saved before it was initialised."""
    message: Any = srsly.msgpack_loads(data)
    if message["format"] > FORMAT:
        raise HanError(
            f"This model file has format {message['format']}, but the installed spacy-han reads only "
            f"formats up to {FORMAT}. Upgrade spacy-han."
        )
    if "weights" not in message:
        return None
    try:
        facts = migrations.upgrade_model(message["format"], message["facts"])
        weights = unpack_tables(safetensors.torch.load(message["weights"]))
        arrays = safetensors.numpy.load(message["arrays"])
        # These are the held-out scores that the model kept, so that `calibrate` can set a precision with no file.
        kept = {name: arrays.pop(name) for name in list(arrays) if name.startswith((_KEPT, _KEPT_ALONE))}
        saved_state = SavedState(facts.pop("labels"), facts, arrays)
        with torch.random.fork_rng(devices=[]):  # Loading must not disturb a seeded run.
            classifier = settings.with_switches(facts.pop("switches")).load(saved_state)
        calibration = _restored(
            classifier.calibration, weights.pop("mix").numpy(), weights.pop("offsets").numpy(), facts
        )
        if alone := facts.pop("text_alone", None):
            text_alone = _restored(calibration, alone["mix"], alone["offsets"], alone)
            calibration = replace(calibration, text_alone=_with_kept(text_alone, kept, _KEPT_ALONE))
        classifier.calibration = _with_kept(calibration, kept, _KEPT)
        classifier.load_state_dict(weights)
    except SafetensorError as error:
        raise DamagedFile(DAMAGED) from error
    except (KeyError, RuntimeError, TypeError) as error:
        if is_out_of_memory(error):
            raise
        raise HanError(
            "The saved weights do not fit the model's settings. Restore the settings that it was "
            f"trained with, or train it again. {error}"
        ) from error
    return classifier


def _kept_arrays(calibration: Calibration, prefix: str) -> dict[str, np.ndarray]:
    arrays = calibration.kept.to_arrays(prefix) if calibration.kept else {}
    return arrays | (calibration.kept_later.to_arrays(f"{prefix}later ") if calibration.kept_later else {})


def _with_kept(calibration: Calibration, arrays: dict[str, np.ndarray], prefix: str) -> Calibration:
    later = KeptScores.from_arrays(arrays, f"{prefix}later ")
    return replace(calibration, kept=KeptScores.from_arrays(arrays, prefix), kept_later=later)


def _facts_of(calibration: Calibration) -> dict[str, Any]:
    return {
        "familiarity": calibration.familiarity,
        "abstention": calibration.abstention and calibration.abstention._asdict(),
        "rules": calibration.rules._asdict(),
        "shortcut": calibration.shortcut and calibration.shortcut._asdict(),
    }


def _restored(base: Calibration, mix: ArrayLike, offsets: ArrayLike, facts: dict[str, Any]) -> Calibration:
    """Return `base` with a saved calibration's values, and remove those that it takes from `facts`."""
    abstention = facts.pop("abstention", None)
    shortcut = facts.pop("shortcut", None)
    return replace(
        base,
        mix=np.array(mix, np.float32),
        offsets=np.array(offsets, np.float32),
        familiarity=facts.pop("familiarity", None),
        abstention=abstention and Abstention(**abstention),
        rules=Rules(**facts.pop("rules", {})),
        shortcut=shortcut and Shortcut(**shortcut),
    )
