from typing import Annotated

from typer import Argument, Option


def config(
    name: Annotated[str, Argument(help="han, han-paper, han-zh, han-trf, bilstm or bilstm-classic.")],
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
