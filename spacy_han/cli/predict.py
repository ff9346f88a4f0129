from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..corpus.tables import ReadOptions
from . import shared


@shared.reads_files(labels=False)
def predict(
    model: shared.Model,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Files, patterns or a folder.")],
    output: Annotated[Path, Argument(help="A .jsonl, .csv, .tsv or .parquet file.")],
    top_sentences: Annotated[int, Option(min=0, help="Add this many sentences with the most evidence.")] = 0,
    n_process: Annotated[int, Option(min=1, help="Processes to use on this machine.")] = 1,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Score on this Dask cluster.")] = None,
    component: shared.Component = None,
    gpu_id: shared.GpuId = -1,
    *,
    options: ReadOptions,
) -> None:
    """Write each row again, in order, with `predicted` and `cats` added."""
    from ..scoring.predict import predict as run

    count = run(
        model,
        inputs,
        output,
        options,
        component=component,
        top_sentences=top_sentences,
        n_process=n_process,
        scheduler=scheduler,
        gpu_id=gpu_id,
    )
    shared.say(f"Wrote {count:,} rows to {output}")
