import os
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from ..corpus.tables import ReadOptions
from . import shared


@shared.reads_files(labels=True)
def train(
    context: Context,
    input: shared.Input,
    out_dir: shared.OutDir,
    lang: shared.Lang = None,
    config: shared.ConfigName = None,
    dev: shared.Dev = None,
    vectors: Annotated[str | None, Option(help="A word2vec or GloVe file, or a spaCy pipeline.")] = None,
    unlabelled: Annotated[list[Path] | None, Option(help="More text to train vectors on. Repeatable.")] = None,
    class_weights: Annotated[bool, Option("--class-weights", help="Give rare labels more weight.")] = False,
    multi_label: shared.MultiLabel = False,
    seed: Annotated[int | None, Option(min=0, help="For the split, the vectors and training.")] = None,
    gpu_id: shared.GpuId = -1,
    force: Annotated[bool, Option("--force", help="Replace an earlier model in OUT_DIR.")] = False,
    resume: Annotated[bool, Option("--resume", help="Go on from OUT_DIR's last checkpoint.")] = False,
    *,
    options: ReadOptions,
) -> None:
    """Train a classifier on a labelled file, and leave it in OUT_DIR/model-best.

    Other options override the config, as in: --training.dropout 0.2
    """
    from spacy.cli._util import parse_config_overrides

    from ..bridge.devices import use_gpu
    from ..files import write_json
    from ..report.terminal import format_metrics
    from ..scoring.evaluate import evaluate
    from ..scoring.scorer import Scorer
    from ..training.ranks import join_ranks
    from ..training.run import BEST, METRICS, Job, prepare, run

    job = Job(
        input,
        out_dir,
        options,
        lang=lang,
        config=config,
        overrides=parse_config_overrides(context.args),
        dev=shared.file_or_share(dev, "--dev"),
        multi_label=multi_label,
        class_weights=class_weights,
        vectors=vectors,
        unlabelled=tuple(unlabelled or ()),
        seed=seed,
    )
    if gpu_id >= 0:
        gpu_id += int(os.environ.get("LOCAL_RANK", 0))  # Under torchrun, each rank takes the next GPU.
    use_gpu(gpu_id)
    with join_ranks(gpu=gpu_id >= 0) as ranks:
        if ranks.writes:
            prepare(job, force=force, resume=resume, show=shared.show_summary)
        ranks.from_writer()
        run(job, ranks, gpu_id)
    if not ranks.writes:
        return
    if job.dev_path.exists():
        metrics = evaluate(Scorer(str(out_dir / BEST), job.classifier()), job.dev_path, ReadOptions()).metrics
        write_json(out_dir / METRICS, metrics)
        shared.say(f"\nOn the dev set, which also chose and calibrated the model:\n{format_metrics(metrics)}")
    shared.say(f"\nThe model is in {out_dir / BEST}")
