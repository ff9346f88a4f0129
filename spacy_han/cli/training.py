"""The commands that train."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..errors import HanError
from . import flags


@flags.reads_files(labels=True)
def train(
    paths: Annotated[list[str], Argument(metavar="INPUT... OUT_DIR", help="Labelled files, then a folder.")],
    lang: flags.Lang = None,
    config: flags.ConfigName = None,
    dev: flags.Dev = None,
    encoder: flags.Encoder = None,
    label_descriptions: flags.LabelDescriptions = None,
    from_: Annotated[str | None, Option("--from", metavar="MODEL", help="A trained model to continue from.")] = None,
    precision: flags.Precision = None,
    metric: flags.Metric = None,
    level_separator: flags.LevelSeparator = None,
    out_of_scope: flags.OutOfScope = None,
    vectors: Annotated[str | None, Option(help="A word2vec, GloVe or fastText file, or a spaCy pipeline.")] = None,
    unlabelled: Annotated[list[Path] | None, Option(help="A file of texts with no labels. Repeatable.")] = None,
    class_weights: Annotated[bool, Option("--class-weights", help="Give rare labels more weight.")] = False,
    multi_label: flags.MultiLabel = False,
    seed: flags.Seed = None,
    gpu_id: flags.GpuId = -1,
    force: flags.ForceRun = False,
    resume: flags.Resume = False,
    **reading: Any,
) -> None:
    """Train a classifier on labelled files, and leave it in OUT_DIR/model-best.

    With no labels yet, leave out INPUT, and give --unlabelled and --label-descriptions.

    Other options override the config, as in: --training.dropout 0.2
    """
    from ..api.training import train

    inputs, out_dir, overrides = flags.split_overrides(paths, "INPUT and OUT_DIR", 1 if unlabelled or resume else 2)
    if not inputs and out_dir.is_file():
        raise HanError("Give INPUT and OUT_DIR.")
    train(
        inputs or None,
        out=out_dir,
        lang=lang,
        config=config,
        dev=flags.file_or_share(dev),
        seed=seed,
        overrides=overrides,
        encoder=encoder,
        label_descriptions=label_descriptions,
        from_=from_,
        precision=precision,
        metric=metric,
        level_separator=level_separator,
        out_of_scope=out_of_scope,
        vectors=vectors,
        unlabelled=unlabelled or None,
        class_weights=class_weights,
        multi_label=multi_label,
        gpu_id=gpu_id,
        force=force,
        resume=resume,
        **reading,
    )


@flags.reads_files(labels=True)
def distill(
    teacher: Annotated[str, Argument(help="Any pipeline that sets doc.cats: its folder or its installed name.")],
    paths: Annotated[list[str], Argument(metavar="UNLABELLED... OUT_DIR", help="Files of texts, then a folder.")],
    labelled: Annotated[list[Path] | None, Option(help="A labelled file to learn from too. Repeatable.")] = None,
    dev: Annotated[Path | None, Option(help="A labelled file that neither model learns from.")] = None,
    precision: flags.Precision = None,
    metric: flags.Metric = None,
    level_separator: flags.LevelSeparator = None,
    out_of_scope: flags.OutOfScope = None,
    extra_text: Annotated[
        float | None,
        Option(min=0, help="Texts to make by splicing, for each one given. Default: 1, or up to 12 for a few teacher."),
    ] = None,
    lang: Annotated[str | None, Option(help="The language's code. Default: the teacher's.")] = None,
    config: flags.ConfigName = None,
    seed: flags.Seed = None,
    n_process: flags.NProcess = 1,
    scheduler: flags.Scheduler = None,
    component: flags.Component = None,
    gpu_id: flags.GpuId = -1,
    force: flags.ForceRun = False,
    resume: flags.Resume = False,
    **reading: Any,
) -> None:
    """Train a fast student on a teacher's scores, and leave it in OUT_DIR/model-best.

    Other options override the student's config, as in: --training.dropout 0.2
    """
    from ..api.distillation import distill

    inputs, out_dir, overrides = flags.split_overrides(paths, "TEACHER, UNLABELLED and OUT_DIR")
    distill(
        teacher,
        inputs,
        labelled=labelled or None,
        out=out_dir,
        dev=dev,
        precision=precision,
        metric=metric,
        level_separator=level_separator,
        out_of_scope=out_of_scope,
        extra_text=extra_text,
        lang=lang,
        config=config,
        seed=seed,
        overrides=overrides,
        n_process=n_process,
        scheduler=scheduler,
        component=component,
        gpu_id=gpu_id,
        force=force,
        resume=resume,
        **reading,
    )


@flags.reads_files(labels=True)
def audit(
    paths: Annotated[list[str], Argument(metavar="INPUT... OUTPUT", help="Labelled files, then a table to write.")],
    force: flags.Force = False,
    lang: flags.Lang = None,
    config: flags.ConfigName = None,
    encoder: flags.Encoder = None,
    label_descriptions: flags.LabelDescriptions = None,
    seed: flags.Seed = None,
    multi_label: flags.MultiLabel = False,
    gpu_id: flags.GpuId = -1,
    **reading: Any,
) -> None:
    """Write the rows again with those whose label is most likely wrong first."""
    from ..api.auditing import audit

    inputs, output, overrides = flags.split_overrides(paths, "INPUT and OUTPUT")
    audit(
        inputs,
        output=output,
        force=force,
        lang=lang,
        config=config,
        encoder=encoder,
        label_descriptions=label_descriptions,
        seed=seed,
        overrides=overrides,
        multi_label=multi_label,
        gpu_id=gpu_id,
        **reading,
    )


@flags.reads_files(labels=False)
def label(
    unlabelled: Annotated[list[Path], Argument(metavar="UNLABELLED...", help="Files of texts.")],
    output: flags.Output,
    label_descriptions: Annotated[Path | None, Option(help="A table of label and description.")] = None,
    llm: Annotated[str | None, Option(metavar="NAME", help="The model's name on its server.")] = None,
    base_url: Annotated[
        str | None, Option(metavar="URL", help="The server. Any key is read from OPENAI_API_KEY.")
    ] = None,
    n: Annotated[
        int | None, Option("--n", min=1, help="Ask about at most this many texts, chosen to be varied.")
    ] = None,
    multi_label: Annotated[bool, Option("--multi-label", help="A text can have any number of labels.")] = False,
    force: flags.Force = False,
    resume: Annotated[
        bool, Option("--resume", help="Not needed: a language model's kept answers are always used.")
    ] = False,
    **reading: Any,
) -> None:
    """Fill in a `label` column with a language model's answers."""
    from ..api.labelling import label

    label(
        unlabelled,
        output=output,
        label_descriptions=label_descriptions,
        llm=llm,
        base_url=base_url,
        n=n,
        multi_label=multi_label,
        force=force,
        resume=resume,
        **reading,
    )
