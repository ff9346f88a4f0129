import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument

from . import shared


def calibrate(
    model: Annotated[Path, Argument(help="A pipeline's folder, which is updated.")],
    dev: Annotated[Path, Argument(help="dev.spacy, from `spacy han convert`.")],
    component: shared.Component = None,
    gpu_id: shared.GpuId = -1,
) -> None:
    """Fit temperature, branch weights and thresholds after plain `spacy train`."""
    from ..corpus.reader import Corpus, sample_docs
    from ..files import replacing
    from ..scoring.scorer import Scorer
    from ..training.calibration import DEV_TOKENS
    from ..training.calibration import calibrate as run

    scorer = Scorer(str(model), component, gpu_id)
    fit = run(scorer.nlp, scorer.component, sample_docs(scorer.nlp, Corpus(dev), DEV_TOKENS))
    with replacing(model, folder=True) as draft:
        shutil.copytree(model, draft)
        scorer.component.pipe.to_disk(draft / scorer.component.name, exclude=["vocab"])
    shared.say(f"Calibrated {model}: {fit}")
