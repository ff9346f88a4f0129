"""What the functions that train have in common."""

import os
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from .._util.corrupt_files import naming_damage
from ..errors import HanError
from ..model.branches.vector_cache import while_training
from ..pipeline.devices import use_gpu
from ..pipeline.loading import Model
from ..scoring.scorer import Scorer
from .folder import RunFolder
from .preparation import Plan
from .ranks import Ranks, join_ranks
from .recipes import recipe_to_continue, training_recipe


def make_plan(
    config: Any,
    lang: str | None,
    seed: int | None,
    overrides: Mapping[str, Any] | None,
    *,
    encoder: Any = None,
    class_weights: bool = False,
    base: Model | None = None,
) -> Plan:
    if seed is not None and not 0 <= seed < 2**32:
        raise HanError(f"`seed={seed}` is out of range. Give a whole number from 0 to {2**32 - 1}.")
    settings = ({} if seed is None else {"system.seed": int(seed)}) | dict(overrides or {})
    encoders = [str(name) for name in ([encoder] if isinstance(encoder, str | os.PathLike) else encoder or ())]
    trained = None if base is None else Scorer(base).nlp
    if trained is not None:
        if lang not in (None, trained.lang):
            raise HanError(f"The model in `from_=` reads '{trained.lang}'. Leave out `lang=`.")
        config = recipe_to_continue(trained.config)
    plan = Plan.of(training_recipe(config, lang, settings, encoders=encoders, class_weights=class_weights), trained)
    is_english = plan.tokenizer.lang == "en" and not (lang or trained)
    plan.assumes_english = is_english and plan.encoder is not None and not plan.encoder.get("name")
    return plan


@contextmanager
def open_run(out: str | os.PathLike | None, gpu_id: int, *, resume: bool) -> Iterator[tuple[RunFolder, Ranks, int]]:
    """The run's folder, locked; the ranks that share the run; and this rank's GPU."""
    if gpu_id >= 0:
        gpu_id += int(os.environ.get("LOCAL_RANK", 0))  # Under torchrun, each rank takes the next GPU.
    use_gpu(gpu_id)
    with random_state_restored(), while_training(), join_ranks(gpu=gpu_id >= 0) as ranks:
        if out is None and (resume or ranks.world > 1):
            raise HanError("Give `out=`. A run that is resumed, or shared between ranks, needs a folder.")
        with TemporaryDirectory(prefix="spacy-han-") if out is None else nullcontext(out) as path:
            folder = RunFolder(Path(path), temporary=out is None)
            damage = naming_damage(folder.path, "Train again with `force=True`.") if resume else nullcontext()
            with folder.lock() if ranks.writes else nullcontext(), damage:
                yield folder, ranks, gpu_id


@contextmanager
def random_state_restored() -> Iterator[None]:
    """spaCy seeds the whole process."""
    python, numpy, cudnn = random.getstate(), np.random.get_state(), torch.backends.cudnn
    flags = cudnn.deterministic, cudnn.benchmark
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        cudnn.deterministic, cudnn.benchmark = flags
