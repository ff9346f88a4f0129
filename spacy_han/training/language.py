"""Checks that the texts are in the language that a run assumes."""

import re
from collections.abc import Sequence
from importlib import import_module

from ..errors import log, warn
from .recipes import Recipe

TEXTS_TO_CHECK = 200
_CHARACTERS_OF_EACH = 500
_HAN_SCRIPT = re.compile("[\u4e00-\u9fff]")
_KANA = re.compile("[\u3040-\u30ff]")
_LANGUAGES = ("de", "fr", "es", "it", "pt", "nl", "pl", "sv", "da", "cs", "ro", "tr", "id", "ru", "uk", "ar")


def fit_language(recipe: Recipe, texts: Sequence[str]) -> Recipe:
    """Return the Chinese recipe if the texts are plainly Chinese and no language was given. Warn of other misfits."""
    if recipe.lang == "en" and recipe.as_chinese and _is_plainly_chinese(texts):
        log.info("The text is Chinese, so it is trained as Chinese. To use another language, give `lang=`.")
        recipe = recipe.as_chinese()
    check_script(recipe.lang, texts)
    if recipe.assumes_english:
        _check_english(texts)
    return recipe


def _is_plainly_chinese(texts: Sequence[str]) -> bool:
    return 2 * sum(_language_by_script([text]) == "zh" for text in texts) > len(texts)


def _language_by_script(texts: Sequence[str]) -> str | None:
    """Return "zh" or "ja" if over a fifth of the characters are in their scripts."""
    sample = "".join(text[:_CHARACTERS_OF_EACH] for text in texts)
    han = len(_HAN_SCRIPT.findall(sample))
    kana = len(_KANA.findall(sample))
    if han + kana <= 0.2 * len(sample):
        return None
    return "ja" if kana > 0.1 * (han + kana) else "zh"


def check_script(lang: str, texts: Sequence[str]) -> None:
    """Warn if the texts look Chinese or Japanese, and `lang` would not split them into tokens."""
    code = _language_by_script(texts)
    if code and lang not in (code, "ja"):
        name = "Japanese" if code == "ja" else "Chinese"
        warn(f"The text looks {name}, but the language is '{lang}'. Use `lang='{code}'`.")


def _check_english(texts: Sequence[str]) -> None:
    """Warn if the texts are not English, which is all that the default encoders read. Stop words tell the language."""
    words = re.findall(r"[^\W\d_]+", " ".join(text[:_CHARACTERS_OF_EACH] for text in texts).lower())

    def share(lang: str) -> float:
        return sum(map(import_module(f"spacy.lang.{lang}.stop_words").STOP_WORDS.__contains__, words)) / len(words)

    if not words or (english := share("en")) > 0.3:
        return
    best = max(_LANGUAGES, key=share)
    is_known = share(best) > max(0.15, 1.5 * english)
    # Words that are mostly not ASCII, as in Greek, show an unlisted language. `check_script` warns of Chinese.
    if is_known or 2 * sum(map(str.isascii, words)) < len(words) and not _HAN_SCRIPT.search("".join(words)):
        flag = f"`lang='{best}'`" if is_known else "`lang=`"
        warn(f"The text does not look English, but English encoders will read it. Give its language: {flag}.")
