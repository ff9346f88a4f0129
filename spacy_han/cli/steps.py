"""The commands that stand before and after plain `spacy train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..io.label_names import read_options
from . import flags
from .console import say


def config(
    name: Annotated[str, Argument(help="han, few, few-zh, han-paper, han-zh, han-trf, bilstm or bilstm-classic.")],
    multi_label: Annotated[bool, Option("--multi-label", help="With the textcat_multilabel pipe.")] = False,
) -> None:
    """Print a shipped config."""
    from ..training.recipes import load_recipe, make_multi_label, recipe_text

    text = recipe_text(name)
    if multi_label:
        recipe = load_recipe(name, None, {})
        make_multi_label(recipe)
        text = recipe.to_str(interpolate=False) + "\n"
    print(text, end="")


@flags.reads_files(labels=True)
def convert(
    inputs: flags.Inputs,
    out_dir: flags.OutDir,
    lang: flags.Lang = None,
    dev: flags.Dev = None,
    test: Annotated[str | None, Option(metavar="FILE|SHARE", help="Test data, likewise. Default: 0.1.")] = None,
    config: flags.TokenizerConfig = None,
    multi_label: flags.MultiLabel = False,
    seed: Annotated[int, Option(help="For the split.")] = 0,
    force: flags.Force = False,
    **reading: Any,
) -> None:
    """Split and tokenise a labelled file into train.spacy, dev.spacy and test.spacy."""
    from ..training.convert import open_converter
    from ..training.recipes import blank_pipeline, load_recipe

    nlp = blank_pipeline(load_recipe(config, lang, {}))
    parts = {"dev": flags.file_or_share(dev), "test": flags.file_or_share(test)}
    with open_converter(out_dir, read_options(**reading), seed) as converter:
        converter.read(inputs, parts, multi_label=multi_label)
        if not force:
            converter.check_targets()
        converter.split()
        converter.write(nlp)


@flags.reads_files(labels=False)
def vectors(
    inputs: flags.Inputs,
    out_dir: flags.OutDir,
    lang: flags.Lang = None,
    config: flags.TokenizerConfig = None,
    width: Annotated[int | None, Option(min=1, help="Default: 200, or 256 for zh.")] = None,
    trainer: Annotated[str, Option(help="builtin, or gensim for its Word2Vec.")] = "builtin",
    seed: int = 0,
    workers: Annotated[int, Option(min=1, help="More is faster, but then a seed no longer fixes the result.")] = 1,
    if_needed: Annotated[bool, Option("--if-needed", help="Train none unless the config reads vectors.")] = False,
    **reading: Any,
) -> None:
    """Train word2vec on a file's texts, ready for --paths.vectors."""
    from ..model.embeddings import characters, words
    from ..text.own_tokens import OwnTokens
    from ..text.tokens import Tokens
    from ..training.recipes import blank_pipeline, load_recipe, reads_own_tokens, reads_vectors
    from ..training.vectors import read_docs, train_vectors

    recipe = load_recipe(config, lang, {})
    if if_needed and not reads_vectors(recipe):
        out_dir.mkdir(parents=True, exist_ok=True)
        return say("The config reads no word vectors, so none are trained.")
    nlp = blank_pipeline(recipe)
    docs = read_docs(nlp, inputs, read_options(**reading))
    width = width or (characters.DEFAULT_WIDTH if nlp.lang == "zh" else words.DEFAULT_WIDTH)
    token_type = OwnTokens if reads_own_tokens(recipe) else Tokens
    trained = train_vectors(nlp, docs, out_dir, token_type, width=width, seed=seed, workers=workers, trainer=trainer)
    say(f"Wrote {len(trained):,} vectors, {width} wide, to {out_dir}")


@flags.reads_files(labels=True)
def calibrate(
    model: Annotated[Path, Argument(help="A pipeline's folder, which is updated.")],
    dev: Annotated[
        list[Path],
        Argument(
            metavar="INPUT...", help="Labelled data that the model did not train on, or a corpus with a dev part."
        ),
    ],
    precision: flags.Precision = None,
    metric: flags.Metric = None,
    level_separator: flags.LevelSeparator = None,
    out_of_scope: flags.OutOfScope = None,
    component: flags.Component = None,
    gpu_id: flags.GpuId = -1,
    **reading: Any,
) -> None:
    """Fit temperature, branch weights and thresholds, after plain `spacy train` or on new data."""
    from ..labels.rules import make_rules
    from ..scoring.scorer import Scorer
    from ..training.calibrating import check_precision
    from ..training.recalibration import calibrate_saved, set_rules

    check_precision(precision)
    scorer = set_rules(Scorer(model, component, gpu_id), make_rules(metric, level_separator, out_of_scope))
    records = scorer.read(dev, read_options(**reading), labelled=True, part="dev")
    records.finish_pass(sum(1 for _ in records))
    fit = calibrate_saved(scorer, model, records, precision)
    say(f"Calibrated {model}: {fit}")


def package(
    model: Annotated[Path, Argument(help="A pipeline's folder.")],
    out_dir: flags.OutDir,
    name: Annotated[str, Option(help="The package is called LANG_NAME.")] = "han",
    version: Annotated[str | None, Option(help="Default: the pipeline's own.")] = None,
    component: flags.Component = None,
) -> None:
    """Build an installable wheel with `spacy package`. It accepts later releases of spacy-han."""
    from ..scoring.scorer import Scorer
    from ..training.packaging import build_wheel

    loads_as, wheel = build_wheel(Scorer(model, component).nlp, model, out_dir, name, version)
    say(f'Install it beside spacy-han with: pip install {wheel}\nThen load it with: spacy.load("{loads_as}")')


def export(
    model: flags.Model,
    output: Annotated[Path, Argument(metavar="OUTPUT.onnx", help="The file to write.")],
    small: Annotated[bool, Option("--small", help="Store the tables in fewer bits.")] = False,
    force: flags.Force = False,
    component: flags.Component = None,
) -> None:
    """Write one ONNX file that takes UTF-8 and gives scores, decisions and attention, with no spaCy."""
    from ..api.exporting import export

    export(model, output, small=small, force=force, component=component)
