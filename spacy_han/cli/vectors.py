from typing import Annotated

from typer import Option

from ..corpus.tables import ReadOptions
from . import shared


@shared.reads_files(labels=False)
def vectors(
    input: shared.Input,
    out_dir: shared.OutDir,
    lang: shared.Lang = None,
    config: shared.TokenizerConfig = None,
    width: Annotated[int | None, Option(min=1, help="Default: 200, or 256 for zh.")] = None,
    seed: int = 0,
    workers: Annotated[int, Option(min=1, help="More is faster, but then a seed no longer fixes the result.")] = 1,
    *,
    options: ReadOptions,
) -> None:
    """Train word2vec on a file's texts, ready for --paths.vectors."""
    from ..corpus.vectors import read_docs, train_vectors
    from ..settings import CharPinyinSettings, WordSettings
    from ..training.recipes import blank_pipeline, load_recipe

    nlp = blank_pipeline(load_recipe(config, lang, {}))
    docs = read_docs(nlp, input, options)
    width = width or (CharPinyinSettings if nlp.lang == "zh" else WordSettings).USUAL_WIDTH
    count = train_vectors(nlp, docs, out_dir, width=width, seed=seed, workers=workers)
    shared.say(f"Wrote {count:,} vectors, {width} wide, to {out_dir}")
