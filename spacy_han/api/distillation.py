"""The `distill` function, which trains a fast student on a teacher's scores."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import srsly
from spacy.language import Language
from spacy.util import minibatch

from .. import migrations
from .._util.files import naming_damage
from ..errors import HanError, log, quietly, warn
from ..io.data import sample
from ..io.options import ReadOptions
from ..io.records import Record, in_batches
from ..labels.rules import NO_RULES, Rules, make_rules
from ..labels.space import LabelSpace
from ..model.branches.encoder import EncoderBranch, encoder_of
from ..pipeline.components import classifiers
from ..pipeline.loading import ModelSource
from ..report.terminal import format_distillation
from ..scoring.base import texts_of
from ..scoring.scorer import Scorer
from ..scoring.workers import Workers
from ..teachers.answers import Answers
from ..teachers.augmentation import encoder_vectors
from ..teachers.store import TRIAL_TEXTS, Store, open_store
from ..teachers.student_data import StudentData
from ..teachers.teacher import PipelineTeacher, Teacher, make_teacher
from ..training.corpus import read_corpus
from ..training.folder import RunFolder
from ..training.language import TEXTS_TO_CHECK, check_script
from ..training.learned_rows import without_learned
from ..training.plan import Request, settle_start
from ..training.recipes import classifier_block, corpus_callback, make_recipe
from ..training.run import Run, open_run, prepare_run, train_run
from ..training.validation import calibrate_on_rows, describe_abstention, save_calibration
from .calls import public_call
from .options import (
    ComponentName,
    ConfigName,
    ExtraText,
    FeatureColumn,
    Force,
    GpuId,
    Labelled,
    Lang,
    LevelSeparator,
    Metric,
    NProcess,
    Out,
    OutOfScope,
    Overrides,
    Precision,
    Resume,
    Scheduler,
    Seed,
    UnseenRows,
    WeightColumn,
    with_columns,
)

_UNSPACED = "zh", "ja", "th"
_MIN_STEPS = 2500
# These keep the default student under 25 MB.
_WIDTH, _MAX_NGRAMS, _MAX_WEIGHTS = 128, 250_000, 1_500_000


@public_call(labels=True)
def distill(
    teacher: ModelSource | Callable[[list[str]], object],
    unlabelled: object,
    *,
    labelled: Labelled = None,
    out: Out = None,
    dev: UnseenRows = None,
    precision: Precision = None,
    metric: Metric = None,
    level_separator: LevelSeparator = None,
    out_of_scope: OutOfScope = None,
    extra_text: ExtraText = None,
    feature_column: FeatureColumn = None,
    weight_column: WeightColumn = None,
    lang: Lang = None,
    config: ConfigName = None,
    seed: Seed = None,
    overrides: Overrides = None,
    n_process: NProcess = 1,
    scheduler: Scheduler = None,
    component: ComponentName = None,
    gpu_id: GpuId = -1,
    force: Force = False,
    resume: Resume = False,
    options: ReadOptions,
) -> Language:
    """Train a fast student on a teacher's scores. The two are compared in `nlp.meta["performance"]`.

    teacher: Any pipeline that sets `doc.cats`, its folder, its installed name, or a function from a list of
        texts to labels or scores. With `resume`, the kept answers of your own code are trusted.
    unlabelled: Texts for the teacher to score: paths, a DataFrame, or an iterable.
    """
    if precision is not None and dev is None:
        raise HanError("`precision=` needs labelled rows that neither model learns from. Give them as `dev=`.")
    rules = make_rules(metric, level_separator, out_of_scope)
    with open_run("distill", out, gpu_id, force=force, resume=resume) as run, ExitStack() as stack:
        if not run.ranks.writes:
            return train_run(run).model.nlp
        folder = run.folder
        asked = make_teacher(teacher, component, Workers(n_process, scheduler, gpu_id))
        resumes = _resumes(folder, asked, resume)
        teacher_scorer = _classifier_of(asked, component)
        if isinstance(asked, PipelineTeacher):
            lang = lang or asked.scorer.nlp.lang
        recipe = make_recipe(config, lang, seed=seed, overrides=overrides)
        options = with_columns(options, feature_column, weight_column)
        features = options.feature_column or tuple(asked.features)  # The student's feature columns.
        if teacher_scorer:
            rules = rules.with_defaults(_inherited(teacher_scorer.space.rules))
            options = teacher_scorer.for_task(options)
        all_features = tuple(dict.fromkeys([*features, *asked.features]))
        options = replace(options, level_separator=rules.level_separator, feature_column=all_features)
        data = StudentData.read(options, teacher_scorer.schema if teacher_scorer else None, unlabelled, labelled, dev)
        if teacher_scorer and data.dev:
            data.dev = without_learned(teacher_scorer.provenance, data.dev, "`dev=`")
        store = stack.enter_context(open_store(None if out is None else folder.path, asked, resume=resume))
        if resume:
            _adopt_answers(folder, asked, store)
        if not resumes:  # So that `resume` after a kill cannot hand back the old student.
            folder.outputs.remove(folder.checkpoint)
        folder.outputs.write_json(folder.teacher, asked.identity.hex())
        answers = Answers(asked, store)
        encoder = encoder_of(teacher_scorer.classifier.branches) if teacher_scorer else None
        # A teacher is cheap to ask if it is our own classifier with an encoder, and runs none of the user's code.
        is_free = encoder is not None and asked.is_known
        data.ask(answers, 0 if resumes else extra_text, is_free, recipe.seed, spaced=recipe.lang not in _UNSPACED)
        if not resumes:
            request = Request(recipe, source="teacher", vector_width=recipe.settings.word2vec_width())
            if config is None:
                request = _as_default_student(request, len(answers.labels), overrides or {})
            _prepare(run, request, rules, data, answers, encoder, features)
        student = train_run(run).model
        report = _compare(student, data, answers)
        folder.outputs.write_json(folder.metrics, report)
        log.info(f"\n{format_distillation(report)}\n")
        precision = precision or (teacher_scorer.classifier.calibration.precision if teacher_scorer else None)
        if precision is not None:
            _keep_promise(student, data.dev, precision)
            describe_abstention(student.classifier, None if out is None else folder.best)
            save_calibration(student.component, folder.best)
        return folder.finish(student.nlp, report)


def _keep_promise(student: Scorer, dev: list[Record], precision: float) -> None:
    """Fit the student's threshold for `precision` on the dev rows.

    Only true labels can vouch for a threshold, so with no dev rows the student abstains on every text.
    """
    student.classifier.calibration = student.classifier.calibration.with_target(precision, NO_RULES)
    if dev:
        calibrate_on_rows(student, dev, precision, "`dev=`")


def _classifier_of(teacher: Teacher, component: str | None) -> Scorer | None:
    """Return a scorer for the teacher's spacy-han classifier, or None unless exactly one matches `component`."""
    if not isinstance(teacher, PipelineTeacher):
        return None
    nlp = teacher.scorer.nlp
    names = [classifier.name for classifier in classifiers(nlp) if component in (None, classifier.name)]
    return Scorer(nlp, names[0]) if len(names) == 1 else None


def _inherited(rules: Rules) -> Rules:
    """Return the teacher's rules with no metric but MAE. Its scores already include the other metrics' offsets."""
    return rules if rules.metric == "mae" else rules._replace(metric=None)


def _resumes(folder: RunFolder, teacher: Teacher, resume: bool) -> bool:
    """Return whether the student continues from its checkpoint, and claim the folder if the run is new.

    A run that was stopped while asking the teacher has already claimed its folder.
    """
    was_asking = folder.teacher.exists() or migrations.was_asking_a_teacher(folder.path)
    if not resume or not (was_asking or folder.checkpoint.exists()):
        folder.claim()
        folder.outputs.claim(folder.teacher)
        return False
    is_other = folder.teacher.exists() and srsly.read_json(folder.teacher) != teacher.identity.hex()
    if is_other and (folder.checkpoint.exists() or folder.best.exists()):
        raise HanError(f"The student in {folder.path} has another teacher. Train a new one with `force=True`.")
    return folder.checkpoint.exists()


def _adopt_answers(folder: RunFolder, teacher: Teacher, store: Store) -> None:
    """Copy into the store any answers that an earlier format kept in the run's folder.

    Those files do not name their teacher, so this teacher is first tried on some of their texts, if that is free.
    """
    answers = []
    for file in migrations.answer_files(folder.path):
        with naming_damage(file, "Delete it, and use `resume=True`."):
            answers += migrations.answers_in(file)
    if answers and teacher.gives([(text, cats) for text, cats, _ in answers[:TRIAL_TEXTS]]) is False:
        raise HanError(f"{folder.path} holds another teacher's answers. Start again with `force=True`.")
    store.put(answers)


def _as_default_student(request: Request, label_count: int, overrides: Mapping[str, object]) -> Request:
    """Return the request with settings for a small student that has many rows. The user's overrides take priority."""
    config = request.recipe.config.copy()
    model = classifier_block(config)
    changes = [
        (corpus_callback(config), "folds", 0),
        (corpus_callback(config), "min_steps", _MIN_STEPS),
        (model["ngrams"], "max_weights", min(_MAX_WEIGHTS, _MAX_NGRAMS * label_count)),
    ]
    for block, name, value in changes:
        if not any(given.endswith(f".{name}") for given in overrides):
            block[name] = value
    return replace(
        request, recipe=replace(request.recipe, config=config), vector_width=model["embed"]["width"] or _WIDTH
    )


def _prepare(
    run: Run,
    request: Request,
    rules: Rules,
    data: StudentData,
    answers: Answers,
    encoder: EncoderBranch | None,
    features: tuple[str, ...],
) -> None:
    """Prepare the student's run, on a corpus of the teacher's answers and any labelled rows."""
    recipe = request.recipe
    labels = list(answers.labels)
    space = LabelSpace(tuple(labels), True, rules)
    named = {label for row in data.labelled for label in row.labels}
    if unknown := {label for label in named if not space.leaves_of(label) and not rules.is_out_of_scope(label)}:
        warn(f"The teacher lacks these labels, so its answers will speak against them: {', '.join(sorted(unknown))}")
    parts = {"dev": list(answers.as_rows(data.held_out)) or None}
    options = ReadOptions(
        multi_label=not (recipe.settings.exclusive_classes and answers.exclusive), feature_column=features
    )
    rows = data.training_rows(answers)
    reading = read_corpus(rows, parts, options, beside=run.folder.path, rules=rules, known_labels=labels)
    with ExitStack() as stack:
        with quietly():  # We made these rows, so the user cannot act on messages about them.
            corpus = stack.enter_context(reading)
        corpus = replace(corpus, schema=data.schema._replace(features=corpus.schema.features))
        corpus = corpus.with_made_up((record.text, cats) for record, cats in answers.usable(data.made_up))
        check_script(recipe.lang, corpus.sample_texts(TEXTS_TO_CHECK))
        request = replace(request, recipe=settle_start(request, corpus))
        if encoder and request.recipe.needs_vectors:
            batches = map(recipe.settings.token_type.of, minibatch(map(recipe.nlp.make_doc, corpus.texts()), 1000))
            request = replace(request, vectors=encoder_vectors(encoder, recipe.nlp, batches, request.vector_width or 0))
        prepare_run(run, request, corpus)


def _compare(student: Scorer, rows: StudentData, answers: Answers) -> dict[str, Any]:
    """Return how often the student and teacher agree, and each one's speed, size and accuracy on any dev rows."""

    def decisions(cats: Iterable[dict[str, float]]) -> np.ndarray:
        spelled = ({student.spell(label): value for label, value in scores.items()} for scores in cats)
        return student.space.predict(np.array([[row.get(name, 0) for name in student.labels] for row in spelled]))

    def student_cats(records: list[Record]) -> tuple[list[dict[str, float]], float]:
        parts = [student.score(texts_of(batch)) for batch in in_batches(records)]
        return [cats for part in parts for cats in part.cats], sum(part.seconds for part in parts)

    student_cats(sample(rows.to_train_on(), 256))  # The first call loads the kernels.
    # With no usable held-out answer, one training text stands in, so that there is something to measure.
    held_out, answered = zip(*(list(answers.usable(rows.held_out)) or islice(answers.usable(rows.to_train_on()), 1)))
    cats, seconds = student_cats(list(held_out))
    agreement = (decisions(cats) == decisions(answered)).all(1).mean()
    sides: dict[str, dict[str, Any]] = {
        "teacher": {"texts_per_second": answers.texts_per_second, "megabytes": answers.teacher.size / 1e6},
        "student": {
            "texts_per_second": len(cats) / seconds,
            "megabytes": len(student.component.pipe.to_bytes(exclude=["vocab"])) / 1e6,
        },
    }
    if rows.dev:
        targets = student.space.targets_to_judge([student.targets(record, student.labels) for record in rows.dev])
        truths = student.space.to_hard_labels(targets)
        # An answer that is a string is the reason that the teacher gave no scores.
        teacher_cats = [{} if isinstance(answer, str) else answer for answer in map(answers.cats, rows.dev)]
        for side, side_cats in ("teacher", teacher_cats), ("student", student_cats(rows.dev)[0]):
            right = student.space.are_right(decisions(side_cats), truths)
            sides[side]["accuracy"] = float(right[student.space.are_exact(truths)].mean())
    return sides | {"agreement": float(agreement), "held_out_texts": len(cats), "dev_rows": len(rows.dev)}  # type: ignore[operator]
