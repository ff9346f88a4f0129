from typing import Annotated

from typer import Option

from ..corpus.tables import ReadOptions
from . import shared


@shared.reads_files(labels=True)
def convert(
    input: shared.Input,
    out_dir: shared.OutDir,
    lang: shared.Lang = None,
    dev: shared.Dev = None,
    test: Annotated[str | None, Option(metavar="FILE|SHARE", help="Test data, likewise. Default: 0.1.")] = None,
    config: shared.TokenizerConfig = None,
    multi_label: shared.MultiLabel = False,
    seed: Annotated[int, Option(help="For the split.")] = 0,
    *,
    options: ReadOptions,
) -> None:
    """Split and tokenise a labelled file into train.spacy, dev.spacy and test.spacy."""
    from ..corpus.convert import convert as run
    from ..training.recipes import blank_pipeline, load_recipe

    dev_part, test_part = shared.file_or_share(dev, "--dev"), shared.file_or_share(test, "--test")
    nlp = blank_pipeline(load_recipe(config, lang, {}))
    shared.show_summary(
        run(nlp, input, out_dir, options, dev=dev_part, test=test_part, multi_label=multi_label, seed=seed)
    )
