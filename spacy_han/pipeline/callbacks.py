"""The `[initialize]` callbacks of the shipped configs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from spacy.util import minibatch, registry, resolve_dot_names
from spacy.vectors import Vectors

from ..decisions.groups import uneven
from ..decisions.held_out import MOST_TO_FOLD, SMALL_CORPUS
from ..errors import HanError
from ..io.cells import columns_of_doc
from ..model.corpus_stats import CorpusStats
from ..model.provenance import Provenance
from .components import Component, classifiers, set_requirements, thinc_models
from .head_start import start_head
from .privacy import note_needed_strings
from .reader import (
    AnyCorpus,
    DocBinCorpus,
    LabelledDoc,
    find_groups,
    group_fingerprints,
    holds_any,
    real_rows,
    sample_docs,
    survey,
)
from .schedule import EVALUATIONS, TUNING_EPOCHS, Duration, fit_schedule

# Vocabularies come from a random sample of this many tokens, which bounds the memory of counting.
_COUNTED_TOKENS = 8_000_000
_READER = "han_corpus_reader"
_SCHEDULER = "han_scheduler"


def create_read_corpus_v1(
    epochs: float = 3.0,
    min_steps: int = 1000,
    folds: int = 0,
    small_corpus: int = SMALL_CORPUS,
    tuning_epochs: float = TUNING_EPOCHS,
    evaluations: int = EVALUATIONS,
) -> Callable[[Language], Language]:
    """Create a callback that shows the classifiers the whole corpus, and fills in the schedule that is left open.

    epochs: How long to train if the config sets neither `max_steps` nor `max_epochs`.
    min_steps: A small corpus gets more epochs, up to 40, to reach this many steps.
    folds: From 1 up, a small corpus is solved exactly as far as it can be. From 2 up and without dev data,
        `spacy_han.train` cross-validates it, and trains a network that takes steps in this many folds.
    small_corpus: The most documents that a small corpus has, up to 10,000.
    tuning_epochs: Takes the place of `epochs` and `min_steps` where only the pretrained network takes steps.
    evaluations: How often to score the dev set and save, if the config sets no `eval_frequency`.
    """

    def add_reader(nlp: Language) -> Language:
        set_requirements(nlp)
        note_needed_strings(nlp)
        training = nlp.config["training"]
        training["before_to_disk"] = training["before_to_disk"] or {"@callbacks": "spacy-han.ForgetCorpus.v1"}
        if isinstance(training["dropout"], int):  # spaCy's loop takes any other type than float for a schedule.
            training["dropout"] = float(training["dropout"])
        if _READER not in nlp.component_names:
            most_documents = min(small_corpus, MOST_TO_FOLD) if folds else 0
            nlp.add_pipe(_READER, first=True, config={"small_corpus": most_documents})
            nlp.add_pipe(
                _SCHEDULER, config={"settings": Duration(epochs, min_steps, tuning_epochs, evaluations)._asdict()}
            )
        return nlp

    return add_reader


@Language.factory(_READER)
@dataclass
class CorpusReader:
    """A temporary component that shows the training corpus to the classifiers.

    spaCy shows the examples to components, but not to callbacks. So this stands first in the pipeline until it is
    initialised, and reads the config's corpus only if the examples come from there.
    """

    nlp: Language
    name: str
    small_corpus: int

    def __call__(self, doc: Doc) -> Doc:
        return doc

    def initialize(self, get_examples: Callable[[], Iterable[Example]], *, nlp: Language) -> None:
        nlp.remove_pipe(self.name)
        config = nlp.config.interpolate()
        (corpus,) = resolve_dot_names(config, [config["training"]["train_corpus"]])
        if _is_training_corpus(nlp, corpus, get_examples):
            scheduler: Any = nlp.get_pipe(_SCHEDULER)
            scheduler.corpus = corpus
            scheduler.lengths = show_corpus(nlp, corpus, self.small_corpus)


@Language.factory(_SCHEDULER)
@dataclass
class Scheduler:
    """A temporary component that starts any transformer's head, and fits the schedule to the corpus.

    It stands last in the pipeline until it is initialised, by when the classifiers know which parts need steps.
    """

    nlp: Language
    name: str
    settings: dict[str, float]

    def __post_init__(self) -> None:
        self.duration = Duration(**self.settings)  # type: ignore[arg-type]
        self.corpus: AnyCorpus | None = None
        self.lengths: list[int] = []
        """The lengths of the corpus's documents, once the reader has seen them."""

    def __call__(self, doc: Doc) -> Doc:
        return doc

    def initialize(self, get_examples: Callable[[], Iterable[Example]], *, nlp: Language) -> None:
        nlp.remove_pipe(self.name)
        if self.corpus is None:
            return
        for component in classifiers(nlp):
            start_head(nlp, component, counted_docs(nlp, self.corpus))
        fit_schedule(nlp, self.lengths, self.duration)


def show_corpus(nlp: Language, corpus: AnyCorpus, small_corpus: int, earlier: Provenance | None = None) -> list[int]:
    """Add the labels, hand each classifier its `CorpusStats`, and return the documents' lengths.

    `earlier` is the provenance of a trained model whose training continues.
    """
    config = nlp.config.interpolate()
    labels, lengths = survey(nlp, corpus)
    if not lengths:
        raise HanError("The training corpus has no document with any text. Check paths.train.")
    small = len(lengths) <= small_corpus and sum(lengths) <= _COUNTED_TOKENS
    for component in classifiers(nlp):
        given = config["initialize"]["components"].get(component.name, {}).get("labels")
        for label in labels if given is None else registry.resolve({"given": {"labels": given}})["given"]["labels"]:
            component.pipe.add_label(label)
        stats = count_corpus(nlp, corpus, component, small)
        stats.provenance = Provenance.of_rows(real_rows(nlp, corpus), component.labels, earlier)
        if column := (stats.schema or {}).get("group"):
            stats.provenance = stats.provenance.with_groups(column, group_fingerprints(nlp, corpus), earlier)
        component.shim.corpus = stats
        nlp.meta["trained"] = {"date": date.today().isoformat(), **(stats.provenance.trained or {})}
    return lengths


def _is_training_corpus(nlp: Language, corpus: AnyCorpus, get_examples: Callable[[], Iterable[Example]]) -> bool:
    """Return whether the examples come from the config's corpus.

    A trained pipeline's config still names its corpus when someone initialises it with other examples.
    """
    # A reader whose path is unset has no corpus. One with no `path` at all may still have one.
    if getattr(corpus, "path", True) is None:
        return False
    labelled = [example.reference for example in islice(get_examples(), 100) if example.reference.cats]
    if not labelled:  # `nlp.initialize()` makes up an example.
        return True
    try:
        return holds_any(nlp, corpus, labelled)
    except (ValueError, OSError):  # The corpus is gone, so the examples are not from it.
        return False


def counted_docs(nlp: Language, corpus: AnyCorpus) -> Iterator[LabelledDoc]:
    """Return the sample of documents that `CorpusStats` describes, in the same order."""
    return sample_docs(nlp, corpus, _COUNTED_TOKENS)


def count_corpus(nlp: Language, corpus: AnyCorpus, component: Component, small: bool) -> CorpusStats:
    batches = []
    targets = []
    groups = []
    weights = []
    columns = []
    for rows in minibatch(counted_docs(nlp, corpus), 256):
        batches.append(component.shim.settings.token_type.of([row.doc for row in rows]))
        targets.append(component.space.targets(row.cats for row in rows))
        groups += [row.group for row in rows]
        weights += [row.weight * row.emphasis for row in rows]
        columns += [columns_of_doc(row.doc) for row in rows]
    schema = next(corpus.entries(nlp, None)).schema if isinstance(corpus, DocBinCorpus) else None
    # Where a corpus has groups, only a row that we made up lacks one.
    is_made_up = np.array([group is None for group in groups]) & any(group is not None for group in groups)
    grouping = partial(find_groups, groups, lambda: batches)
    return CorpusStats(
        batches,
        np.concatenate(targets),
        component.space,
        grouping,
        is_made_up,
        small,
        schema,
        weights=uneven(weights),
        columns=columns,
    )


def create_drop_vectors_v1() -> Callable[[Language], Language]:
    """Create a callback that drops the vocabulary's vectors, unless a model reads them as static vectors.

    Our embeddings copy the vectors that they need, so the pipeline would otherwise ship them twice.
    """

    def drop_vectors(nlp: Language) -> Language:
        models = thinc_models(nlp).values()
        if not any(node.name == "static_vectors" for model in models for node in model.walk()):
            nlp.vocab.vectors = Vectors(strings=nlp.vocab.strings)
        return nlp

    return drop_vectors
