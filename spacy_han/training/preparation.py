"""The steps from a user's data to a run's folder that is ready to train in."""

import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from typing import Any

import spacy
from spacy.language import Language
from spacy.tokens import Doc
from thinc.api import Config

from .._util.files import write_json
from ..decisions.held_out import MOST_TO_FOLD, SMALL_CORPUS, lacks_most_labels
from ..errors import HanError, HanWarning, log, quietly, warn
from ..io.descriptions import read_descriptions
from ..io.options import ReadOptions
from ..labels.rules import NO_RULES, Rules
from ..labels.spelling import label_key, list_labels
from ..model.classifier import ClassifierSettings
from ..pipeline.components import find_classifier
from .convert import DEFAULT_SHARE, Converter, open_converter
from .corpus_checks import check_english, check_script, suggest_rules
from .folder import RunFolder
from .recipes import (
    blank_pipeline,
    bound_memory,
    classifier_block,
    classifier_name,
    corpus_callback,
    make_multi_label,
    reads_vectors,
)
from .rehearsal import Rehearsal, rehearsal_rows
from .vectors import import_vectors, read_docs, train_vectors

# With no dev set to stop it, a network that trains for longer only learns a small corpus by heart.
_MIN_STEPS_WITHOUT_DEV = 200
# A threshold is lower, and so decides more texts, the more rows vouch for it.
_DEV_ROWS_FOR_DECISIONS, _LARGEST_DEV_SHARE = 2000, 0.2
# The counted sample must hold the whole corpus, and a Chinese character is a token.
_MAX_CHARACTERS_TO_CROSS_VALIDATE = 8_000_000


@dataclass
class Plan:
    """A config that is known to build. Making one reports a wrong setting or a failed download at once."""

    config: Config
    tokenizer: Language
    settings: ClassifierSettings
    seed: int
    base: Language | None
    """The trained pipeline to continue from."""
    descriptions: dict[str, str] | None = None
    rules: Rules = NO_RULES
    precision: float | None = None
    assumes_english: bool = False
    """Whether it got the English encoders only because no language was given."""
    pile: list[str] | None = None
    """Unlabelled texts, for the encoder branch or for rehearsal."""

    @classmethod
    def of(cls, config: Config, base: Language | None = None) -> "Plan":
        tokenizer, training = _copy(base) if base else blank_pipeline(config), config.interpolate()["training"]
        if not corpus_callback(config) and training["max_epochs"] <= 0 and not training["max_steps"]:
            raise HanError("The config sets no end to training. Set training.max_steps or training.max_epochs.")
        built = spacy.util.load_model_from_config(config, auto_fill=True)
        settings = find_classifier(built, classifier_name(config)).shim.settings
        for part in settings.parts() if base is None else ():
            part.check(str(tokenizer.lang))
        return cls(config, tokenizer, settings, training["seed"] or 0, base)

    @property
    def encoder(self) -> dict[str, Any] | None:
        return classifier_block(self.config).get("encoder")

    @property
    def needs_many_held_out(self) -> bool:
        return self.precision is not None or self.rules.metric == "macro_f1"

    def can_fold(self, rows: int, characters: int) -> bool:
        """Whether a corpus of this size would be cross-validated."""
        callback = corpus_callback(self.config)
        ours = self.config["corpora"].get("train", {}).get("@readers") == "spacy-han.Corpus.v1"
        most = min(
            MOST_TO_FOLD, callback.get("small_corpus", MOST_TO_FOLD if self.needs_many_held_out else SMALL_CORPUS)
        )
        return ours and callback.get("folds", 0) > 1 and not self.base and _is_small(rows, characters, most)

    def describe_labels(self, data: Any, options: ReadOptions) -> None:
        if not self.encoder:
            raise HanError("Only an encoder can read `label_descriptions=`. Add `config='few'`.")
        self.descriptions = read_descriptions(data, options.encoding)


def _copy(nlp: Language) -> Language:
    """A pipeline keeps every token that it meets, so the new rows go through a copy that is never saved."""
    return spacy.util.load_model_from_config(nlp.config, auto_fill=True).from_bytes(nlp.to_bytes())


def _is_small(rows: int, characters: int, most: int = SMALL_CORPUS) -> bool:
    return rows <= most and characters <= _MAX_CHARACTERS_TO_CROSS_VALIDATE


def write_corpus(plan: Plan, folder: RunFolder, data: Any, dev: Any, options: ReadOptions, multi_label: bool) -> None:
    """An earlier run in the folder stays whole until the data is known to be good."""
    callback, exclusive = corpus_callback(plan.config), plan.settings.exclusive_classes
    with open_converter(folder.corpus, options, plan.seed, plan.rules) as converter:
        known = find_classifier(plan.base, classifier_name(plan.config)).labels if plan.base else []
        known = known or list(plan.descriptions or () if plan.pile else ())
        converter.read(data, {"dev": dev, "test": 0}, multi_label=multi_label or not exclusive, known_labels=known)
        if plan.assumes_english:
            check_english(converter.sample_texts(200))
        if plan.base:
            _check_dev_covers_model(plan, converter, dev)
        else:
            has_outside = any(map(converter.is_outside, converter.items))
            suggest_rules(converter.labels, converter.rules, not converter.multi_label, has_outside)
        rows = [item for item in converter.items if item.part is None]
        size = len(rows), sum(item.characters for item in rows)
        wanted = _DEV_ROWS_FOR_DECISIONS * plan.needs_many_held_out / max(1, len(rows))
        share = min(max(DEFAULT_SHARE, wanted), _LARGEST_DEV_SHARE)
        converter.split(default_share=0 if plan.can_fold(*size) or plan.base and _is_small(*size) else share)
        rehearsal = _rehearse(plan, plan.tokenizer, converter) if plan.base else None
        folder.start_over(options.text_column, converter.rules)
        if rehearsal:
            write_json(folder.rehearsal, rehearsal._asdict())
        converter.write(plan.tokenizer)
    if plan.encoder and (plan.descriptions or plan.base):
        _keep_descriptions(plan, folder, converter.labels)
    if plan.encoder and plan.base and "unlabelled" in plan.encoder:
        plan.encoder["unlabelled"] = None
    if plan.base:
        plan.config["paths"]["base"] = folder.save_base(plan.base)
    elif plan.encoder and plan.pile:
        write_json(folder.unlabelled, plan.pile)
        plan.config["paths"]["unlabelled"] = str(folder.unlabelled.resolve())
        plan.encoder["unlabelled"] = "${paths.unlabelled}"
    if converter.multi_label:
        make_multi_label(plan.config)
    has_dev = any(item.part == "dev" for item in converter.items)
    if callback.get("folds") and not has_dev and dev is not None:
        callback["folds"] = 0  # The user asked for no held-out scores.
    elif callback and not has_dev and dev is None:
        steps = _MIN_STEPS_WITHOUT_DEV * max(SMALL_CORPUS, len(rows)) // SMALL_CORPUS
        callback["min_steps"] = min(callback.get("min_steps", steps), steps)
        callback.update({"small_corpus": len(rows)} if len(rows) > SMALL_CORPUS and plan.can_fold(*size) else {})
    bound_memory(plan.config, sharded=folder.train.is_dir())
    if _is_small(*size) and not plan.encoder and not plan.base:
        log.info(
            "With so few labelled examples, `config='few'` is likely to be much more accurate. It downloads an encoder."
        )


def write_guesses(plan: Plan, folder: RunFolder, rows: list[Any], reading: dict[str, Any], multi_label: bool) -> None:
    """Rows that the encoders labelled. Nothing can be measured on them, so none is held out."""
    with open_converter(folder.corpus, ReadOptions(), plan.seed, plan.rules) as converter, quietly():
        converter.reading = reading
        with warnings.catch_warnings(action="ignore", category=HanWarning):  # The report says it in its own terms.
            converter.read(rows, {"dev": 0, "test": 0}, multi_label=multi_label)
            converter.split()
            folder.start_over(reading.get("text_column", ()), converter.rules)
            converter.write(plan.tokenizer)
        check_script(str(plan.tokenizer.lang), converter.sample_texts(200))
        if plan.assumes_english:
            check_english(converter.sample_texts(200))
    _keep_descriptions(plan, folder, converter.labels)
    plan.config["paths"]["guessed"] = plan.config["paths"]["descriptions"]
    if multi_label:
        make_multi_label(plan.config)
    if callback := corpus_callback(plan.config):
        callback["min_steps"] = min(callback.get("min_steps", _MIN_STEPS_WITHOUT_DEV), _MIN_STEPS_WITHOUT_DEV)


def _check_dev_covers_model(plan: Plan, converter: Converter, dev: Any) -> None:
    """Rows of a few of the model's labels would calibrate it to forget the others, and report that as success."""
    held_out = [item for item in converter.items if item.part == "dev"] or converter.items
    counts = Counter(label for item in held_out for label in item.true)
    if not lacks_most_labels([counts[label] for label in converter.labels]):
        return
    absent = list_labels([label for label in converter.labels if not counts[label]])
    problem = f"The rows to hold out lack most of the model's labels: {absent}."
    cure = "Give `dev=` rows of all labels."
    if plan.precision is not None:
        raise HanError(f"{problem} They cannot promise a precision. {cure}")
    if dev is not None and not (isinstance(dev, Real) and dev == 0):
        warn(f"{problem} They neither calibrate nor measure it. {cure}")
    converter.hold_out_nothing()


def _rehearse(plan: Plan, base: Language, converter: Converter) -> Rehearsal | None:
    component = find_classifier(base, classifier_name(plan.config))
    if converter.multi_label and component.exclusive:
        raise HanError("The data is multi-label, but the model in `from_=` picks exactly one label. Train a new model.")
    counts = Counter(label for item in converter.items if item.part == "train" for label in item.true)
    rows, rehearsal = rehearsal_rows(base, component, converter.sample_texts(1000), plan.pile or (), counts, plan.seed)
    if not rows:
        return None
    converter.add_training_rows(rows)
    kind = "unlabelled or made-up" if plan.pile else "made-up"
    log.info(f"Added {len(rows):,} {kind} texts, so that the model keeps the labels that the new rows lack.")
    return rehearsal


def _keep_descriptions(plan: Plan, folder: RunFolder, labels: list[str]) -> None:
    descriptions, keys = plan.descriptions or {}, set(map(label_key, labels))
    if unknown := [label for label in descriptions if label_key(label) not in keys and not plan.pile]:
        warn(
            f"These labels have a description, but no row has them: {list_labels(unknown)}. "
            "With `unlabelled=`, the model can predict them too."
        )
    plan.config["paths"]["descriptions"] = folder.save_descriptions(descriptions) if descriptions else None
    classifier_block(plan.config)["encoder"]["descriptions"] = "${paths.descriptions}"


def use_given_vectors(plan: Plan, folder: RunFolder, given: Any) -> None:
    _set_vectors(plan.config, import_vectors(str(plan.tokenizer.lang), given, folder.vectors))


def add_word2vec(plan: Plan, folder: RunFolder, unlabelled: Iterable[Doc] | None, width: int | None = None) -> None:
    """Trains vectors, if the model starts from vectors and has none yet."""
    config, width = plan.config, width or plan.settings.word2vec_width()
    if width and (unlabelled is not None or reads_vectors(config) and not config["paths"]["vectors"]):
        docs = chain(read_docs(plan.tokenizer, folder.train, ReadOptions()), unlabelled or ())
        words = train_vectors(
            plan.tokenizer,
            docs,
            folder.vectors,
            plan.settings.token_type,
            width=width,
            seed=plan.seed,
        )
        if plan.tokenizer.lang != "zh" or 1 in map(len, words):  # A table of characters has no use for longer words.
            _set_vectors(config, str(folder.vectors.resolve()))


def _set_vectors(config: Config, name: str) -> None:
    config["paths"]["vectors"], config["initialize"]["vectors"] = name, "${paths.vectors}"
