"""The shipped configs, and fitting one to a corpus."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import spacy
from spacy.language import DEFAULT_CONFIG_PATH, Language
from thinc.api import Config

from ..errors import HanError
from .overrides import check_overrides

_STREAMED_DEV_DOCUMENTS = 4000
_SCHEDULE = ("paths", "system", "training", "initialize")
_FOR_CHINESE: dict[Any, Any] = {None: "bilstm", "few": "few-zh"}
_TOKENIZER_SETTINGS = ("tokenizer", "before_creation", "after_creation")


def recipe_names() -> list[str]:
    return sorted(
        file.name.removesuffix(".cfg") for file in files("spacy_han.configs").iterdir() if ".cfg" in file.name
    )


def recipe_text(name: str) -> str:
    if name.removesuffix(".cfg") not in recipe_names():
        raise HanError(f"There is no config named {name!r}. Give a file, or one of: {', '.join(recipe_names())}.")
    return (files("spacy_han.configs") / f"{name.removesuffix('.cfg')}.cfg").read_text("utf-8")


def load_recipe(name: Any, lang: str | None, overrides: dict[str, Any]) -> Config:
    """A config, a file or a shipped config, with every default filled in so that any setting can be overridden.

    With no name, the language picks one. With no language, the config's own stands.
    """
    if isinstance(name, str | None) and not Path(name or "").is_file():
        name = _FOR_CHINESE.get(name, name) if lang == "zh" else name or "han"
    if isinstance(name, Mapping):
        text = Config(dict(name)).to_str(interpolate=False)
    else:
        text = Path(name).read_text("utf-8-sig") if Path(name).is_file() else recipe_text(str(name))
    overrides = ({"nlp.lang": lang} if lang else {}) | overrides
    defaults = spacy.util.load_config(DEFAULT_CONFIG_PATH, interpolate=False)
    config = defaults.merge(Config().from_str(text, interpolate=False))
    check_overrides(config, overrides)
    return Config().from_str(config.to_str(interpolate=False), interpolate=False, overrides=overrides)


def blank_pipeline(config: Config) -> Language:
    """The config's language and tokenizer alone."""
    settings = config.interpolate()["nlp"]
    try:
        spacy.util.get_lang_class(settings["lang"])
    except ImportError as error:
        raise HanError(f"spaCy has no language {settings['lang']!r}. Give `lang=` a code such as en or zh.") from error
    try:
        return spacy.blank(settings["lang"], config={"nlp": {name: settings[name] for name in _TOKENIZER_SETTINGS}})
    except ImportError as error:  # spaCy says which segmenter to install.
        raise HanError(str(error)) from error


def classifier_name(config: Config) -> str:
    names = [
        name
        for name in config["nlp"]["pipeline"]
        if name not in config["training"]["frozen_components"]
        and config["components"][name].get("factory", name) in ("textcat", "textcat_multilabel")
    ]
    if len(names) != 1:
        raise HanError(f"The config must train exactly one textcat pipe, but it has {names}. Use `spacy train`.")
    return names[0]


def classifier_block(config: Config) -> dict[str, Any]:
    return config["components"][classifier_name(config)].get("model", {})


def reads_vectors(config: Config) -> bool:
    return config["initialize"]["vectors"] == "${paths.vectors}"


def reads_own_tokens(config: Config) -> bool:
    return any(pipe.get("model", {}).get("own_tokens") for pipe in config["components"].values())


def make_multi_label(config: Config) -> None:
    """Turn a recipe's `textcat` into `textcat_multilabel`."""
    name = classifier_name(config)
    if config["components"][name].get("factory") != "textcat":
        return
    component = config["components"].pop(name)
    if component.get("scorer", {}).get("@scorers") != "spacy-han.Scorer.v1":
        component.pop("scorer", None)
    component.update(factory="textcat_multilabel", threshold=component.get("threshold") or 0.5)
    component["model"]["exclusive_classes"] = False
    # Other blocks can refer to the pipe by its name.
    new = (
        "textcat_multilabel"
        if name == "textcat" and f"components.{name}." not in str(config) + str(component)
        else name
    )
    config["components"][new] = component
    config["nlp"]["pipeline"] = [new if pipe == name else pipe for pipe in config["nlp"]["pipeline"]]
    if settings := config["initialize"]["components"].pop(name, None):
        config["initialize"]["components"][new] = settings


def corpus_callback(config: Config) -> dict[str, Any]:
    block = config["initialize"]["before_init"] or {}
    return block if block.get("@callbacks") == "spacy-han.ReadCorpus.v1" else {}


def bound_memory(config: Config, *, sharded: bool) -> None:
    """With `max_epochs` above 0, spaCy reads the whole corpus into memory. Our callback can count epochs too."""
    training, callback = config["training"], corpus_callback(config)
    if not callback:
        return
    if training["max_epochs"] > 0 and not training["max_steps"]:
        callback.update(epochs=training["max_epochs"], min_steps=0)
        training["max_epochs"] = 0
    readers = [config["corpora"].get(name, {}) for name in ("train", "dev")]
    ours = all(reader.get("@readers") == "spacy-han.Corpus.v1" for reader in readers)
    if sharded and ours and not training["max_epochs"]:
        training["max_epochs"] = -1  # So that plain `spacy train` streams it as well.
        readers[0].update(shuffle=True)
        readers[1].update(shuffle=True, limit=_STREAMED_DEV_DOCUMENTS)


def training_recipe(
    name: Any, lang: str | None, overrides: dict[str, Any], *, encoders: list[str], class_weights: bool
) -> Config:
    """`load_recipe`, with what `train`'s own keywords ask of the classifier."""
    name = name or ("few" if encoders else None)
    # The pipe is renamed for multi-label data, which is not known yet. Either name can be overridden.
    if "textcat" in load_recipe(name, lang, {})["components"]:
        overrides = {key.replace(".textcat_multilabel.", ".textcat."): value for key, value in overrides.items()}
    config = load_recipe(name, lang, overrides)
    model = classifier_block(config)
    if class_weights:
        model["class_weights"] = True
    if encoders:
        names = [str(Path(name).resolve()) if Path(name).is_dir() else name for name in encoders]
        model["encoder"] = (model.get("encoder") or {"@architectures": "spacy-han.SentenceEncoder.v1"}) | {
            "name": names
        }
    return config


def recipe_to_continue(base: Config) -> Config:
    """A trained pipeline's config, without what belonged to its corpus. One that we did not train gets our schedule."""
    config = base.copy()
    if not corpus_callback(config):
        config.update(
            {key: value for key, value in load_recipe(None, base["nlp"]["lang"], {}).items() if key in _SCHEDULE}
        )
    config["paths"] = dict.fromkeys(config["paths"])
    config["initialize"].update(vectors=None, components={})
    config["training"].update(max_steps=0, max_epochs=0, eval_frequency=0)
    config["corpora"] = load_recipe(None, None, {})["corpora"]
    if "max_tokens" in config["training"]["batcher"]:
        config["training"]["batcher"]["size"] = None
    return config
