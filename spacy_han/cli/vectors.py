from typing import Annotated

from typer import Option

from . import shared


def vectors(
    input: shared.Input,
    out_dir: shared.OutDir,
    lang: shared.Lang = None,
    config: Annotated[str | None, Option(help="The config whose tokenizer to use.")] = None,
    width: Annotated[int | None, Option(min=1, help="Default: 200, or 256 for zh.")] = None,
    seed: int = 0,
    workers: Annotated[int, Option(min=1, help="More is faster, but then a seed no longer fixes the result.")] = 1,
    text_column: shared.TextColumns = None,
    encoding: shared.Encoding = "utf-8",
    sheet: shared.Sheet = None,
) -> None:
    """Train word2vec on a file's texts, ready for --paths.vectors."""
    from ..corpus.vectors import read_docs, train_vectors
    from ..settings import CharPinyinSettings, WordSettings
    from ..training.recipes import blank_pipeline, load_recipe

    nlp = blank_pipeline(load_recipe(config, lang, {}))
    docs = read_docs(nlp, input, shared.read_options(text_column, None, None, encoding, sheet))
    width = width or (CharPinyinSettings if nlp.lang == "zh" else WordSettings).USUAL_WIDTH
    count = train_vectors(nlp, docs, out_dir, width=width, seed=seed, workers=workers)
    shared.say(f"Wrote {count:,} vectors, {width} wide, to {out_dir}")
