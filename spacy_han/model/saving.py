"""A classifier's saved file.

Format 2 is a msgpack map: `format`, `facts` (JSON values), and `arrays` and `weights` as safetensors.
None of these can hold code. An uninitialised model saves `format` alone.
"""

from dataclasses import replace
from typing import Any

import safetensors.numpy
import safetensors.torch
import srsly
import torch
from safetensors import SafetensorError

from .. import migrations
from ..decisions.calibration import Shortcut
from ..decisions.confidence import Abstention
from ..errors import DamagedFile, HanError
from ..labels.rules import Rules
from .classifier import Classifier, ClassifierSettings
from .vocabulary import Vocabulary

FORMAT = 2
DAMAGED = "The classifier's model file is cut short or damaged. Copy or install the pipeline again."


def to_bytes(classifier: Classifier | None) -> bytes:
    message: dict[str, Any] = {"format": FORMAT}
    if classifier is not None:
        calibration, vocabulary = classifier.calibration, classifier.vocabulary
        # Copies, because cuDNN keeps a layer's weights as views of one buffer.
        weights = {name: tensor.to("cpu", copy=True) for name, tensor in classifier.state_dict().items()}
        weights |= {"mix": torch.tensor(calibration.mix), "offsets": torch.tensor(calibration.offsets)}
        message["facts"] = vocabulary.states | {
            "labels": vocabulary.labels,
            "switches": classifier.settings.switches(),
            "familiarity": calibration.familiarity,
            "abstention": calibration.abstention and calibration.abstention._asdict(),
            "rules": calibration.rules._asdict(),
            "shortcut": calibration.shortcut and calibration.shortcut._asdict(),
        }
        message["arrays"] = safetensors.numpy.save(vocabulary.arrays)
        message["weights"] = safetensors.torch.save(weights)
    return srsly.msgpack_dumps(message)


def from_bytes(settings: ClassifierSettings, data: bytes) -> Classifier | None:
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
        weights = safetensors.torch.load(message["weights"])
        vocabulary = Vocabulary(facts.pop("labels"), facts, safetensors.numpy.load(message["arrays"]))
        with torch.random.fork_rng(devices=[]):  # Loading must not disturb a seeded run.
            classifier = settings.with_switches(facts.pop("switches")).load(vocabulary)
        abstention, shortcut = facts.pop("abstention", None), facts.pop("shortcut", None)
        classifier.calibration = replace(
            classifier.calibration,
            mix=weights.pop("mix").numpy().copy(),
            offsets=weights.pop("offsets").numpy().copy(),
            familiarity=facts.pop("familiarity", None),
            abstention=abstention and Abstention(**abstention),
            rules=Rules(**facts.pop("rules", {})),
            shortcut=shortcut and Shortcut(**shortcut),
        )
        classifier.load_state_dict(weights)
    except SafetensorError as error:
        raise DamagedFile(DAMAGED) from error
    except (KeyError, RuntimeError, TypeError) as error:
        raise HanError(
            "The saved weights do not fit the model's settings. Restore the settings that it was "
            f"trained with, or train it again. {error}"
        ) from error
    return classifier
