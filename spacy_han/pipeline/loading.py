"""The loader of whatever a user passes as a model: a pipeline, its folder, or its installed name."""

import os
from pathlib import Path

import spacy
from spacy.language import Language
from thinc.api import to_numpy

from .._util.files import naming_damage
from ..errors import HanError
from .devices import use_gpu

ModelSource = Language | str | os.PathLike
"""A pipeline, its folder, or its installed name."""


def load_pipeline(model: ModelSource, gpu_id: int = -1) -> Language:
    if isinstance(model, Language):
        if gpu_id >= 0:
            raise HanError("A loaded pipeline stays on its device. With `gpu_id=`, give its folder or its name.")
        return model
    if not isinstance(model, str | os.PathLike):
        raise HanError(f"The model must be a pipeline, a folder or an installed name, not a {type(model).__name__}.")
    use_gpu(gpu_id)
    path = Path(model)
    if path.suffix.lower() == ".onnx":
        raise HanError(
            f"{model} is an exported file, which only `evaluate` and `predict` take. "
            "Give the folder that it was exported from."
        )
    if not (path / "meta.json").exists() and not spacy.util.is_package(str(model)):
        hint = f" Try {path / 'model-best'}." if (path / "model-best").exists() else ""
        raise HanError(f"{model} is neither a pipeline's folder nor an installed pipeline.{hint}")
    if not (path / "meta.json").exists():
        return _with_vectors_on_host(spacy.load(str(model)))
    with naming_damage(path, "Copy or train the model again."):
        return _with_vectors_on_host(spacy.load(path))


def _with_vectors_on_host(nlp: Language) -> Language:
    """Move the pipeline's vectors to the host's memory, and return the pipeline.

    spaCy can save or pickle CuPy's vectors only while the GPU is selected, which it is only during our call.
    """
    nlp.vocab.vectors.data = to_numpy(nlp.vocab.vectors.data)
    return nlp
