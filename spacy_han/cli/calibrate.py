from pathlib import Path
from typing import Annotated

from typer import Argument

from ..corpus.tables import ReadOptions
from . import shared


@shared.reads_files(labels=True)
def calibrate(
    model: Annotated[Path, Argument(help="A pipeline's folder, which is updated.")],
    dev: Annotated[Path, Argument(help="Labelled data that the model did not train on, such as dev.spacy.")],
    component: shared.Component = None,
    gpu_id: shared.GpuId = -1,
    *,
    options: ReadOptions,
) -> None:
    """Fit temperature, branch weights and thresholds, after plain `spacy train` or on new data."""
    from ..scoring.calibrate import calibrate_saved
    from ..scoring.scorer import Scorer

    fit, notes = calibrate_saved(Scorer(str(model), component, gpu_id), model, dev, options)
    shared.warn(notes)
    shared.say(f"Calibrated {model}: {fit}")
