"""The config that a user asks for, before any corpus is known."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from importlib.resources import files
from inspect import Parameter, signature
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import spacy
from spacy.language import DEFAULT_CONFIG_PATH, Language
from spacy.util import registry
from thinc.api import Config

from ..errors import HanError
from ..model.branches.network import NetworkSettings
from ..model.classifier import ClassifierSettings
from ..model.pretrained import CHINESE, MULTILINGUAL
from ..model.starting_point import Circumstances, Start, choose_start
from ..pipeline.components import Component, find_classifier
from ..text.own_tokens import OwnTokens

ConfigSource = str | PathLike | Mapping
"""Where a config comes from: a shipped config's name, a file or a `Config`."""

_SCHEDULE = ("paths", "system", "training", "initialize")
_FOR_CHINESE: dict[Any, Any] = {None: "bilstm", "few": "few-zh"}
_ENCODER_BLOCKS = "spacy-han.SentenceEncoder.v1", "spacy-han.TransformerEmbed.v1"
_TOKENIZER_SETTINGS = ("tokenizer", "before_creation", "after_creation")
# These sections take any key. A component's factory checks its own.
_OPEN_SECTIONS = ("paths", "system", "vars", "training.score_weights", "initialize.components", "initialize.tokenizer")


@dataclass(frozen=True)
class Recipe:
    """A config that is known to build. Making one reports a wrong setting or a failed download at once."""

    config: Config
    """The config, which is never changed. `plan.make_config` fits a copy to the corpus."""
    nlp: Language
    """The config's pipeline, to tokenise with. It keeps every token that it meets, so it is never saved."""
    base: Language | None
    """The trained pipeline to continue from. `nlp` then has its weights."""
    assumes_english: bool
    """True if the recipe has the English encoders only because no language was given."""
    as_chinese: Callable[[], "Recipe"] | None = None
    """A function that makes the recipe for the same choices in Chinese, or None if the user has chosen the language."""
    is_settled: bool = False
    """True once `plan.settle_start` has written into the config how the network starts."""

    @property
    def component(self) -> Component:
        return find_classifier(self.nlp, classifier_name(self.config))

    @property
    def settings(self) -> ClassifierSettings:
        return self.component.shim.settings

    @property
    def network(self) -> NetworkSettings:
        return next(branch for branch in self.settings.branches if isinstance(branch, NetworkSettings))

    @property
    def lang(self) -> str:
        return str(self.nlp.lang)

    @property
    def seed(self) -> int:
        return self.config.interpolate()["training"]["seed"] or 0

    @property
    def has_encoder(self) -> bool:
        return bool(classifier_block(self.config).get("encoder"))

    @property
    def is_pretrained(self) -> bool:
        """Return whether the config starts the network from pretrained weights."""
        return bool(classifier_block(self.config).get("pretrained"))

    @property
    def needs_vectors(self) -> bool:
        """Return whether the embedding starts from word vectors, and the config names none."""
        takes_vectors = reads_vectors(self.config) and bool(self.settings.word2vec_width()) and not self.is_pretrained
        return takes_vectors and not self.config["paths"]["vectors"]

    def choose_start(self, texts: Sequence[str], documents: int, has_vectors: bool) -> Start:
        """Return how the network would start on a corpus of so many `documents`, of which `texts` are a sample."""
        sample = OwnTokens.of_texts(texts) if texts else None
        return choose_start(
            self.network, Circumstances(self.lang, self.settings.token_type, has_vectors, sample, documents)
        )


class UnknownSetting(HanError):
    pass


def make_recipe(
    config: ConfigSource | None,
    lang: str | None,
    *,
    seed: int | None = None,
    overrides: Mapping[str, object] | None = None,
    encoder: str | PathLike | Sequence[str | PathLike] | None = None,
    class_weights: bool = False,
    base: Language | None = None,
    names: Literal["alone", "with rows"] | None = None,
) -> Recipe:
    """Return the recipe for a user's choices. `names` says whether the model is to learn from the labels' names."""
    if seed is not None and not 0 <= seed < 2**32:
        raise HanError(f"`seed={seed}` is out of range. Give a whole number from 0 to {2**32 - 1}.")
    fixes_language = lang or base or "nlp.lang" in (overrides or {}) or not _is_shipped(config)
    choices: dict[str, Any] = {"seed": seed, "overrides": overrides, "encoder": encoder, "class_weights": class_weights}
    as_chinese = None if fixes_language else partial(make_recipe, config, "zh", names=names, **choices)
    if base and lang not in (None, base.lang):
        raise HanError(f"The model in `from_=` reads '{base.lang}'. Leave out `lang=`.")
    overrides = ({} if seed is None else {"system.seed": int(seed)}) | dict(overrides or {})
    encoders = [encoder] if isinstance(encoder, str | PathLike) else list(encoder or ())
    source = _config_to_continue(base.config) if base else config or ("few" if encoders else None)
    try:
        loaded = load_config(source, lang, overrides)
    except UnknownSetting as error:
        # Settings are checked before any text is read, so the language has yet to be seen.
        if as_chinese and _has_settings(source, "zh", overrides):
            raise HanError(f"{error} If the text is Chinese, give `lang='zh'`, whose config has it.") from None
        raise
    model = classifier_block(loaded)
    if class_weights:
        model["class_weights"] = True
    if encoders:
        block = model.get("encoder") or {"@architectures": "spacy-han.SentenceEncoder.v1"}
        paths = [str(Path(name).resolve() if Path(name).is_dir() else name) for name in encoders]
        model["encoder"] = block | {"name": paths}
    elif names and loaded["nlp"]["lang"] == "zh" and model.get("encoder") and not model["encoder"].get("name"):
        # The Chinese encoder was not trained to compare texts, so the multilingual one reads a name better.
        model["encoder"]["name"] = [MULTILINGUAL] if names == "alone" else [MULTILINGUAL, CHINESE]
    training = loaded.interpolate()["training"]
    if not corpus_callback(loaded) and training["max_epochs"] <= 0 and training["max_steps"] <= 0:
        raise HanError("The config sets no end to training. Set training.max_steps or training.max_epochs.")
    with _naming_missing_language(loaded):
        nlp = spacy.util.load_model_from_config(loaded, auto_fill=True)
    blocks = (model.get(name) or {} for name in ("encoder", "embed"))
    has_default_encoders = any(
        block.get("@architectures") in _ENCODER_BLOCKS and not block.get("name") for block in blocks
    )
    assumes_english = has_default_encoders and nlp.lang == "en" and not lang and not base
    recipe = Recipe(loaded, nlp, base, assumes_english, as_chinese)
    if base:
        nlp.from_bytes(base.to_bytes(), exclude=["config"])
    else:
        for part in recipe.settings.parts():
            part.check(recipe.lang)
    return recipe


def _has_settings(source: ConfigSource | None, lang: str, overrides: dict[str, object]) -> bool:
    try:
        load_config(source, lang, overrides)
    except UnknownSetting:
        return False
    return True


def _is_shipped(config: ConfigSource | None) -> bool:
    return isinstance(config, str | None) and not Path(config or "").is_file()


def recipe_names() -> list[str]:
    return sorted(
        file.name.removesuffix(".cfg") for file in files("spacy_han.configs").iterdir() if ".cfg" in file.name
    )


def recipe_text(name: str) -> str:
    if name.removesuffix(".cfg") not in recipe_names():
        raise HanError(f"There is no config named {name!r}. Give a file, or one of: {', '.join(recipe_names())}.")
    return (files("spacy_han.configs") / f"{name.removesuffix('.cfg')}.cfg").read_text("utf-8")


def load_config(name: ConfigSource | None, lang: str | None, overrides: dict[str, object]) -> Config:
    """Load a `Config`, a file or a shipped config, with every default filled in so that any setting can be overridden.

    With no name, the language picks one. With no language, the config's own stands.
    """
    if _is_shipped(name):
        name = _FOR_CHINESE.get(name, name) if lang == "zh" else name or "han"
    if isinstance(name, Mapping):
        text = Config(dict(name)).to_str(interpolate=False)
    else:
        path = Path(str(name))
        text = path.read_text("utf-8-sig") if path.is_file() else recipe_text(str(name))
    overrides = ({"nlp.lang": lang} if lang else {}) | {key: _as_json(value) for key, value in overrides.items()}
    defaults = spacy.util.load_config(DEFAULT_CONFIG_PATH, interpolate=False)
    config = defaults.merge(Config().from_str(text, interpolate=False))
    if "textcat" in config["components"]:  # Multi-label data renames this pipe, so overrides may use either name.
        overrides = {key.replace(".textcat_multilabel.", ".textcat."): value for key, value in overrides.items()}
    _check_overrides(config, overrides)
    return Config().from_str(config.to_str(interpolate=False), interpolate=False, overrides=overrides)


def _as_json(value: object) -> object:
    """Return a setting in the types that a config can hold. A grid search gives NumPy's numbers."""
    return json.loads(json.dumps(value, default=_as_builtin))


def _as_builtin(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, PathLike):
        return os.fspath(value)
    raise HanError(f"`overrides=` holds {value!r}, which a config cannot. Give numbers, text, lists or None.")


def blank_pipeline(config: Config) -> Language:
    """Return a pipeline with only the config's language and tokenizer."""
    settings = config.interpolate()["nlp"]
    with _naming_missing_language(config):
        return spacy.blank(settings["lang"], config={"nlp": {name: settings[name] for name in _TOKENIZER_SETTINGS}})


@contextmanager
def _naming_missing_language(config: Config) -> Iterator[None]:
    lang = config.interpolate()["nlp"]["lang"]
    try:
        spacy.util.get_lang_class(lang)
    except ImportError as error:
        raise HanError(f"spaCy has no language {lang!r}. Give `lang=` a code such as en or zh.") from error
    try:
        yield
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
    """Return whether a classifier of ours splits the text into tokens itself, and ignores the Doc's."""
    models = (pipe.get("model", {}) for pipe in config["components"].values())
    return any(
        "spacy-han" in model.get("@architectures", "") and model.get("own_tokens") is not False for model in models
    )


def corpus_callback(config: Config) -> dict[str, Any]:
    """Return the config's `spacy-han.ReadCorpus.v1` block, or an empty dict if it has none."""
    block = config["initialize"]["before_init"] or {}
    return block if block.get("@callbacks") == "spacy-han.ReadCorpus.v1" else {}


def _config_to_continue(base: Config) -> Config:
    """Return a trained pipeline's config, without what belonged to its corpus.

    A pipeline that we did not train gets our schedule.
    """
    config = base.copy()
    if not corpus_callback(config):
        config.update(
            {key: value for key, value in load_config(None, base["nlp"]["lang"], {}).items() if key in _SCHEDULE}
        )
    config["paths"] = dict.fromkeys(config["paths"])
    config["initialize"].update(vectors=None, components={})
    config["training"].update(max_steps=0, max_epochs=0, eval_frequency=0)
    if encoder := classifier_block(config).get("encoder"):
        encoder.update(descriptions=None, unlabelled=None)
    config["corpora"] = load_config(None, None, {})["corpora"]
    if "max_tokens" in config["training"]["batcher"]:
        config["training"]["batcher"]["size"] = None
    return config


def _check_overrides(config: Config, overrides: Mapping[str, object]) -> None:
    """Refuse an override that names no setting. It would be added to the config, and then ignored."""
    for name in overrides:
        if any(name.startswith(f"{section}.") for section in _OPEN_SECTIONS):
            continue
        block = config
        steps = name.split(".")
        for depth, key in enumerate(steps):
            place = ".".join(steps[:depth])
            # An override that replaces this block or its function may bring other keys.
            if any(other == place or other.startswith(f"{place}.@") for other in overrides):
                break
            # A block with no listed keys accepts any.
            if key not in (known := _keys(block) or [key]):
                nearest = ".".join([*steps[:depth], *get_close_matches(key, known, 1, cutoff=0), *steps[depth + 1 :]])
                raise UnknownSetting(f"The config has no setting {name}. The nearest is {nearest}.")
            if not isinstance(block := block.get(key), Mapping):  # type: ignore[assignment]
                break


def _keys(block: Mapping[str, Any]) -> list[str]:
    """Return the keys that a config block accepts, or an empty list if it accepts any."""
    more: Iterable[str] = ()
    if block.get("factory") in ("textcat", "textcat_multilabel"):
        more = "threshold", "scorer", "model"
    elif "factory" in block or "source" in block:
        return []
    elif kind := next((key for key in block if key.startswith("@")), None):
        # A key such as "@architectures" names a registered function, whose parameters the block may set.
        more = parameters = signature(registry.get(kind[1:], block[kind])).parameters
        if any(
            parameter.kind in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL) for parameter in parameters.values()
        ):
            return []
    return [*block, *more]
