"""The commands that train."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from . import flags


@flags.reads_files(labels=True)
def train(
    context: Context,
    input: flags.Input,
    out_dir: flags.OutDir,
    lang: flags.Lang = None,
    config: flags.ConfigName = None,
    dev: flags.Dev = None,
    encoder: flags.Encoder = None,
    label_descriptions: flags.LabelDescriptions = None,
    from_: Annotated[str | None, Option("--from", metavar="MODEL", help="A trained model to go on from.")] = None,
    vectors: Annotated[str | None, Option(help="A word2vec or GloVe file, or a spaCy pipeline.")] = None,
    unlabelled: Annotated[list[Path] | None, Option(help="More text to train vectors on. Repeatable.")] = None,
    class_weights: Annotated[bool, Option("--class-weights", help="Give rare labels more weight.")] = False,
    multi_label: flags.MultiLabel = False,
    seed: Annotated[int | None, Option(min=0, help="For the split, the vectors and training.")] = None,
    gpu_id: flags.GpuId = -1,
    force: Annotated[bool, Option("--force", help="Replace an earlier model in OUT_DIR.")] = False,
    resume: Annotated[bool, Option("--resume", help="Go on from OUT_DIR's last checkpoint.")] = False,
    **reading: Any,
) -> None:
    """Train a classifier on a labelled file, and leave it in OUT_DIR/model-best.

    Other options override the config, as in: --training.dropout 0.2
    """
    from spacy.cli._util import parse_config_overrides

    from ..workflows.supervised import train

    train(
        input,
        out=out_dir,
        lang=lang,
        config=config,
        dev=flags.file_or_share(dev),
        seed=seed,
        overrides=parse_config_overrides(context.args),
        encoder=encoder,
        label_descriptions=label_descriptions,
        from_=from_,
        vectors=vectors,
        unlabelled=unlabelled or None,
        class_weights=class_weights,
        multi_label=multi_label,
        gpu_id=gpu_id,
        force=force,
        resume=resume,
        **reading,
    )
