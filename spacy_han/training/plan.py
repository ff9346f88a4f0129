"""Decides once, from the request and the corpus, what a run will do, and makes the config from that plan."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel
from spacy.tokens import Doc
from thinc.api import Config

from ..decisions.held_out import MOST_TO_FOLD, SMALL_CORPUS, lacks_most_labels
from ..errors import HanError, log, warn
from ..labels.rules import Rules
from ..labels.spelling import list_labels
from ..model.provenance import text_forms
from ..model.starting_point import TEXTS_TO_JUDGE_BY
from .better_config import suggest_config
from .corpus import Corpus, Item
from .corpus_checks import find_duplicates
from .learned_rows import check_enough_are_new
from .recipes import Recipe, classifier_block, classifier_name, corpus_callback
from .split import DEFAULT_SHARE, Split, shares_of, split_corpus
from .vectors import WordVectors

# With no dev set to stop it, a network that trains for longer only learns a small corpus by heart.
_MIN_STEPS_WITHOUT_DEV = 200
# Each fold tunes the pretrained network again, so long texts get one epoch, and shorter ones up to two.
_CHARACTERS_TO_TUNE_ON = 3_000_000
# A threshold is lower, and so decides more texts, the more rows vouch for it.
_DEV_ROWS_FOR_DECISIONS = 2000
_LARGEST_DEV_SHARE = 0.2
_FEWEST_TO_SPLIT = 50
# The counted sample must hold the whole corpus, and a Chinese character is a token.
_MAX_CHARACTERS_TO_CROSS_VALIDATE = 8_000_000
_STREAMED_DEV_DOCUMENTS = 4000

LabelSource = Literal["labels", "names", "teacher"]
Validation = Literal["dev", "cross-validation"] | None


@dataclass(frozen=True)
class Request:
    """What a user asks of a run, besides its rows."""

    recipe: Recipe
    source: LabelSource = "labels"
    dev: object = None
    """The dev set: data, a share of the rows, or None for the default."""
    date_column: str | int | None = None
    group_column: str | int | None = None
    precision: float | None = None
    promised: float | None = None
    """The precision of the model that this one continues or learns from. It holds unless `precision` is given."""
    descriptions: Mapping[str, str] = field(default_factory=dict)
    unlabelled: Sequence[str] = ()
    """A sample of texts, for the encoder branch or for rehearsal."""
    vectors: WordVectors | str | None = None
    """Word vectors, or the name of a pipeline that has them."""
    more_text: Iterable[Doc] | None = None
    """More text for word2vec, used if the network starts from scratch."""
    vector_width: int | None = None


class Rehearsal(NamedTuple):
    """What `rehearsal.balance_labels` needs to know."""

    taught: list[str]
    """The labels that the new rows have, and that got no reminder."""
    accuracy: float | None
    """The earlier model's accuracy, if it was measured."""


class Plan(BaseModel, frozen=True):
    """How a run is trained and measured. The plan is saved beside the corpus, so a resumed run does the same."""

    source: LabelSource
    """Where the rows' labels came from: the user, the labels' names, or a teacher."""
    validation: Validation
    """Where the held-out scores come from, which calibrate the model and fill the report."""
    folds: int
    """The number of folds in which the network is cross-validated.

    From 1 up, the branches that have an exact solution are solved.
    """
    saves_last_step_only: bool
    """True if all rows of a small corpus are trained on. Nothing can then pick a step, so only the last is saved."""
    continues: bool
    """True if the run starts from a trained model."""
    rules: Rules
    precision: float | None = None
    rehearsal: Rehearsal | None = None
    data: str = "its training data"
    """The name of the user's data, for the report."""
    group_column: str | None = None
    """The column of groups, if any. The held-out rows are then of groups that the model has not seen."""
    favours_recent: bool = False
    """True if recent rows weigh more in training."""
    tests_later_rows: bool = False
    """True if a second model learns from the earlier rows, and is tested on the latest."""
    duplicates: dict[str, int] | None = None
    """How many rows repeat an earlier text, and how many have a copy with other labels, for the report."""
    better_config: str | None = None
    """The advice to give at the end, unless the model turns out to be good enough."""


def settle_start(request: Request, corpus: Corpus) -> Recipe:
    """Return the recipe with a config that says whether the network is pretrained, and tell the user which it is."""
    recipe = request.recipe
    # An embedding has no `unit`, such as "words", if no pretrained network can bring its table.
    if recipe.base or recipe.is_settled or recipe.network.embed.unit is None:
        return recipe
    has_vectors = request.vectors is not None or bool(recipe.config.interpolate()["initialize"]["vectors"])
    start = recipe.choose_start(corpus.sample_texts(TEXTS_TO_JUDGE_BY), len(corpus.items), has_vectors)
    if start.message:
        log.info(start.message)
    config = recipe.config.copy()
    network = classifier_block(config)
    network["pretrained"] = network.get("pretrained") or start.network is not None
    return replace(recipe, config=config, is_settled=True)


def plan_run(request: Request, corpus: Corpus) -> tuple[Split, Plan]:
    """Choose a dev set, cross-validation or neither, and return the split and the plan.

    An item's `part` is None unless its data put it in the dev or test set. A run that continues a model holds out
    only rows that are new to that model, and none at all if they lack most of its labels.
    """
    recipe = request.recipe
    rows = [item for item in corpus.items if item.part is None]
    is_dev = np.array([item.part == "dev" for item in corpus.items])
    can_fold = can_cross_validate(request, corpus, rows)
    can_measure = not recipe.base or _covers_model(request, corpus)
    learned = already_learned(recipe, corpus)
    if can_measure:
        check_enough_are_new(learned[is_dev], "`dev=`", corpus.schema.group)
        left_out = learned & is_dev
        has_new_rows = not learned.any() or (~learned).sum() >= _FEWEST_TO_SPLIT
        default = _dev_share(request, corpus, rows) if has_new_rows and not can_fold else 0
        shares = shares_of(corpus, {"dev": request.dev}, default)
        if learned.any() and not has_new_rows and not is_dev.any():
            _explain_lack_of_new_rows(corpus, learned, must=bool(shares or request.precision))
    else:
        shares = {}
        left_out = is_dev
    split = split_corpus(corpus, shares, recipe.seed, left_out=left_out, learned=learned)
    validation: Validation = None
    if "dev" in split.parts:
        validation = "dev"
    elif can_fold and request.dev is None:
        validation = "cross-validation"
    if validation is None and request.precision is not None:
        raise HanError("`precision=` needs rows that the model does not learn from. Give `dev=`, such as 0.2.")
    # If the user gave `dev` and no dev set came of it, as with `dev=0`, there are no folds either.
    declines_validation = validation is None and request.dev is not None
    repeats, conflicts = find_duplicates(corpus)
    plan = Plan(
        source=request.source,
        validation=validation,
        folds=0 if declines_validation else corpus_callback(recipe.config).get("folds", 0),
        saves_last_step_only=validation == "cross-validation"
        or validation is None
        and request.dev is None
        and is_small(rows),
        continues=recipe.base is not None,
        rules=corpus.rules,
        precision=request.precision or request.promised,
        data=corpus.name,
        group_column=corpus.schema.group,
        favours_recent=corpus.emphasis is not None,
        duplicates={"repeats": len(repeats), "conflicts": len(conflicts)},
        better_config=suggest_config(recipe, corpus) if request.source == "labels" else None,
    )
    return split, plan


def already_learned(recipe: Recipe, corpus: Corpus) -> np.ndarray:
    """Return a mask of the rows that the model to continue may have learned from, or learned the group of."""
    learned = np.zeros(len(corpus.items), bool)
    if not recipe.base:
        return learned
    provenance = recipe.component.classifier.provenance
    for part in {item.part for item in corpus.items}:  # A few dev rows would be lost among many new training rows.
        rows = [row for row, item in enumerate(corpus.items) if item.part == part]
        learned[rows] = provenance.learned(text_forms(corpus.load(corpus.items[row]).text) for row in rows).rows
    if corpus.schema.group and corpus.column_groups:
        learned |= provenance.may_know_groups(corpus.schema.group, corpus.column_groups)
    return np.isin(corpus.groups, corpus.groups[learned])


def _explain_lack_of_new_rows(corpus: Corpus, learned: np.ndarray, *, must: bool) -> None:
    """Refuse a run that `must` hold rows out if too few are left to it, and otherwise say why none are."""
    if must:
        check_enough_are_new(learned, corpus.name, corpus.schema.group)
    else:
        kind = f"{corpus.schema.group!r} groups" if corpus.schema.group else "texts"
        log.info(f"The model may have learned from nearly all of these {kind} already, so they cannot measure it.")


def is_small(rows: Sequence[Item], most: int = SMALL_CORPUS) -> bool:
    return len(rows) <= most and sum(item.characters for item in rows) <= _MAX_CHARACTERS_TO_CROSS_VALIDATE


def can_cross_validate(request: Request, corpus: Corpus, rows: Sequence[Item]) -> bool:
    """Return whether a new model on the user's own labels has a config with folds, and few enough rows for them."""
    config = request.recipe.config
    callback = corpus_callback(config)
    most = callback.get("small_corpus", MOST_TO_FOLD if _needs_many_held_out(request, corpus) else SMALL_CORPUS)
    can_fold = callback.get("folds", 0) > 1 and _reads_docbins(config, "train")
    return (
        can_fold and request.source == "labels" and not request.recipe.base and is_small(rows, min(most, MOST_TO_FOLD))
    )


def _needs_many_held_out(request: Request, corpus: Corpus) -> bool:
    return bool(request.precision or request.promised) or corpus.rules.metric == "macro_f1"


def _dev_share(request: Request, corpus: Corpus, rows: Sequence[Item]) -> float:
    """Return the default share of rows to hold out as a dev set, where the corpus is not cross-validated."""
    if request.source == "names":
        return 0
    # A promise is a precision to keep. Its threshold needs held-out rows, even in a small update of a model.
    has_promise = request.precision or request.promised
    if request.recipe.base and is_small(rows) and not (has_promise and len(rows) >= _FEWEST_TO_SPLIT):
        return 0
    wanted = _DEV_ROWS_FOR_DECISIONS / max(1, len(rows)) if _needs_many_held_out(request, corpus) else 0
    return min(max(DEFAULT_SHARE, wanted), _LARGEST_DEV_SHARE)


def _covers_model(request: Request, corpus: Corpus) -> bool:
    """Return whether the rows to hold out cover enough of the model's labels.

    Rows of a few labels would calibrate it to forget the others, and report that as success. With such rows,
    `precision` is refused, and `dev` gets a warning.
    """
    held_out = [item for item in corpus.items if item.part == "dev"] or corpus.items
    counts = Counter(label for item in held_out for label in item.true)
    if not lacks_most_labels([counts[label] for label in corpus.labels]):
        return True
    absent = list_labels([label for label in corpus.labels if not counts[label]])
    problem = f"The rows to hold out lack most of the model's labels: {absent}."
    cure = "Give `dev=` rows of all labels."
    if request.precision is not None:
        raise HanError(f"{problem} They cannot promise a precision. {cure}")
    if request.dev is not None and not (isinstance(request.dev, Real) and request.dev == 0):
        warn(f"{problem} They neither calibrate nor measure it. {cure}")
    return False


def make_config(recipe: Recipe, plan: Plan, corpus: Corpus, split: Split, paths: Mapping[str, str]) -> Config:
    """Return the run's config, which serves our loop and plain `spacy train` alike. `paths` names the run's files."""
    config = recipe.config.copy()
    config["paths"].update(paths)
    if "vectors" in paths:
        config["initialize"]["vectors"] = "${paths.vectors}"
    for name in "descriptions", "unlabelled":
        if name in paths:
            classifier_block(config)["encoder"][name] = f"${{paths.{name}}}"
    callback = corpus_callback(config)
    if "folds" in callback:
        callback["folds"] = plan.folds
    if callback and plan.saves_last_step_only:
        rows = len(split.items(corpus, "train"))
        steps = _MIN_STEPS_WITHOUT_DEV * max(SMALL_CORPUS, rows) // SMALL_CORPUS
        callback["min_steps"] = min(callback.get("min_steps", steps), steps)
        characters = sum(item.characters for item in split.items(corpus, "train"))
        callback.setdefault("tuning_epochs", round(float(np.clip(_CHARACTERS_TO_TUNE_ON / characters, 1, 2)), 2))
        if rows > SMALL_CORPUS and plan.validation == "cross-validation":
            callback["small_corpus"] = rows
    if corpus.multi_label:
        make_multi_label(config)
    bound_memory(config, sharded=Path(paths["train"]).is_dir())
    return config


def _reads_docbins(config: Config, part: str) -> bool:
    return config["corpora"].get(part, {}).get("@readers") == "spacy-han.Corpus.v1"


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
    # The pipe keeps its name if the config refers to it, as in ${components.textcat.model.width}.
    is_referred_to = f"components.{name}." in str(config)
    new = "textcat_multilabel" if name == "textcat" and not is_referred_to else name
    # The block may refer to its own settings, as `han-trf` does.
    config["components"][new] = json.loads(json.dumps(component).replace(f"components.{name}.", f"components.{new}."))
    config["nlp"]["pipeline"] = [new if pipe == name else pipe for pipe in config["nlp"]["pipeline"]]
    if settings := config["initialize"]["components"].pop(name, None):
        config["initialize"]["components"][new] = settings


def bound_memory(config: Config, *, sharded: bool) -> None:
    """Change the config so that spaCy does not read the whole corpus into memory.

    spaCy does that if `max_epochs` is above 0, so our callback counts the epochs instead.
    """
    training = config["training"]
    callback = corpus_callback(config)
    if not callback:
        return
    if training["max_epochs"] > 0 and not training["max_steps"]:
        callback.update(epochs=training["max_epochs"], tuning_epochs=training["max_epochs"], min_steps=0)
        training["max_epochs"] = 0
    if sharded and _reads_docbins(config, "train") and _reads_docbins(config, "dev") and not training["max_epochs"]:
        training["max_epochs"] = -1  # So that plain `spacy train` streams it as well.
        config["corpora"]["train"].update(shuffle=True)
        config["corpora"]["dev"].update(shuffle=True, limit=_STREAMED_DEV_DOCUMENTS)
