"""Says when another shipped config would likely be more accurate, and how long it would take to train."""

from .._util.progress import rough_duration
from ..decisions.held_out import SMALL_CORPUS
from ..model.embeddings.transformer import TransformerSettings
from ..nn.precision import has_bfloat16
from .corpus import Corpus
from .recipes import Recipe

GOOD_ENOUGH = 0.97
"""The accuracy above which no other config is worth its time."""

_CHARACTERS_IN_A_PIECE = 4.3
_PIECES_THAT_FEW_READS = 512
_SHORT_TEXT = 100  # Word pieces. On longer texts, the n-grams and the network catch up with a small transformer.
_ROWS_A_LABEL_TO_TUNE = 100
_PIECES_FOR_A_STEP = 23  # What each row costs `han-trf` besides its text: its share of the optimiser's steps.
# Seconds to start, and word pieces a second, on one core that has bfloat16.
_SPEEDS = {"few": (8, 4000), "han-trf": (20, 380)}
_CHINESE_COST = {"few": 2.7, "han-trf": 2.3}  # The encoders for Chinese are larger.
_COST_WITHOUT_BFLOAT16 = 1.6


def suggest_config(recipe: Recipe, corpus: Corpus) -> str | None:
    """Return a sentence that names a config that usually beats this recipe on such a corpus, if there is one."""
    if recipe.base or isinstance(recipe.network.embed, TransformerSettings):
        return None
    is_chinese = recipe.lang == "zh"
    # These are rough counts of the word pieces, or subword tokens, that a transformer would read in each row.
    pieces = [item.characters / (1 if is_chinese else _CHARACTERS_IN_A_PIECE) for item in corpus.items]
    can_tune = sum(pieces) <= _SHORT_TEXT * len(pieces) and len(pieces) >= _ROWS_A_LABEL_TO_TUNE * len(corpus.labels)
    if not recipe.has_encoder and len(pieces) <= SMALL_CORPUS:
        cost = _training_time("few", sum(min(count, _PIECES_THAT_FEW_READS) for count in pieces), is_chinese)
        return f"With so few rows, `config='few'` is likely to be more accurate. {cost}"
    if can_tune:
        cost = _training_time("han-trf", sum(pieces) + _PIECES_FOR_A_STEP * len(pieces), is_chinese)
        return f"If these labels are subtle, as tone is, `config='han-trf'` is likely to be more accurate. {cost}"
    return None


def _training_time(config: str, pieces: float, is_chinese: bool) -> str:
    seconds_to_start, speed = _SPEEDS[config]
    seconds = seconds_to_start + pieces / speed * (_CHINESE_COST[config] if is_chinese else 1)
    seconds *= 1 if has_bfloat16() else _COST_WITHOUT_BFLOAT16
    return f"It downloads an encoder, and would train on these rows in about {rough_duration(seconds)} on one core."
