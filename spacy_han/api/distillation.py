"""`distill`."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from spacy.language import Language
from spacy.util import minibatch

from .._util.files import remove, write_json, write_text
from ..errors import HanError, log, warn
from ..io.data import sample
from ..io.options import ReadOptions
from ..io.records import Record, in_batches
from ..labels.rules import Rules, make_rules
from ..labels.space import LabelSpace
from ..model.branches.encoder import EncoderBranch, encoder_of
from ..pipeline.components import classifiers
from ..pipeline.loading import Model
from ..report.terminal import format_distillation
from ..scoring.scorer import Scorer, texts_of
from ..scoring.workers import Workers
from ..teachers.answers import Answers
from ..teachers.more_text import encoder_vectors
from ..teachers.pile import Pile
from ..teachers.store import import_format_1, open_store
from ..teachers.teacher import PipelineTeacher, Teacher, make_teacher
from ..training import preparation
from ..training.calibrating import check_precision
from ..training.convert import open_converter
from ..training.folder import RunFolder
from ..training.opening import make_plan, open_run
from ..training.preparation import Plan
from ..training.recalibration import calibrate_saved
from ..training.recipes import bound_memory, classifier_block, corpus_callback, make_multi_label, reads_vectors
from ..training.run import train_in
from ..training.vectors import read_docs, save_vectors
from .boundary import public_call

_MIN_STEPS = 2500
# These keep the default student under 25 MB.
_WIDTH, _MAX_NGRAMS, _MAX_WEIGHTS = 128, 250_000, 1_500_000


@public_call(labels=True)
def distill(
    teacher: Model | Callable[[list[str]], Any],
    unlabelled: Any,
    *,
    labelled: Any = None,
    out: str | os.PathLike | None = None,
    dev: Any = None,
    precision: float | None = None,
    metric: str | None = None,
    level_separator: str | None = None,
    out_of_scope: str | None = None,
    extra_text: float | None = None,
    lang: str | None = None,
    config: str | os.PathLike | Mapping | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    n_process: int = 1,
    scheduler: str | None = None,
    component: str | None = None,
    gpu_id: int = -1,
    force: bool = False,
    resume: bool = False,
    options: ReadOptions,
) -> Language:
    """Train a fast student on a teacher's scores. The two are compared in `nlp.meta["performance"]`.

    teacher: Any pipeline that sets `doc.cats`, its folder, its installed name, or a function from a list of
        texts to labels or scores.
    unlabelled: Texts for the teacher to score: paths, a DataFrame, or an iterable.
    labelled: Rows with true labels, which the student learns from too.
    dev: Labelled rows that the teacher did not learn from. The student will not, so they give the accuracy of both.
    precision: Stores a threshold, chosen on `dev`, from which `doc._.decision` is right at least this often.
    extra_text: For each unlabelled text, how many more to make by cutting and splicing. 0 makes none.
        By default 1, or for a `few` teacher up to 12, the more the smaller the pile.
    lang, level_separator, out_of_scope: By default the teacher's.
    n_process, scheduler: Where the teacher runs, as in `predict`.
    resume: Whether to continue from a checkpoint in `out`, and to trust the kept answers of your own code.

    The other keywords are `train`'s.
    """
    check_precision(precision)
    if precision is not None and dev is None:
        raise HanError("`precision=` needs labelled rows that neither model learns from. Give them as `dev=`.")
    if (extra_text or 0) < 0:
        raise HanError("`extra_text=` must be at least 0.")
    workers, rules = Workers(n_process, scheduler, gpu_id), make_rules(metric, level_separator, out_of_scope)
    with open_run(out, gpu_id, resume=resume) as (folder, ranks, gpu_id), ExitStack() as stack:
        if ranks.writes:
            asked = make_teacher(teacher, component, workers)
            trains_on = _resumes(folder, asked, force=force, resume=resume)
            scorer = asked.scorer if isinstance(asked, PipelineTeacher) else None
            plan = make_plan(config, lang or (scorer.nlp.lang if scorer else None), seed, overrides)
            ours = [one for one in classifiers(scorer.nlp) if component in (None, one.name)] if scorer else []
            plan.rules = rules.over(_inherited(ours[0].space.rules)) if len(ours) == 1 else rules
            own = (
                (Scorer(scorer.nlp, component) if len(ours) == 1 else scorer).with_model_schema(options)
                if scorer
                else options
            )
            rows = Pile.read(replace(own, level_separator=plan.rules.level_separator), unlabelled, labelled, dev)
            answers = Answers(
                asked, stack.enter_context(open_store(None if out is None else folder.path, asked, resume=resume))
            )
            if resume:
                import_format_1(folder.old_answers, asked, answers.store)
            if not trains_on:  # So that `resume` after a kill cannot hand back the old student.
                remove(folder.checkpoint)
            write_text(folder.teacher, asked.identity.hex())
            encoder = encoder_of([branch for one in ours for branch in one.classifier.branches])
            is_free, spaced = bool(encoder) and asked.is_known, plan.tokenizer.lang not in ("zh", "ja", "th")
            rows.ask(answers, 0 if trains_on else extra_text, is_free, plan.seed, spaced=spaced)
            if not trains_on:
                _write_corpus(
                    plan, folder, rows, answers, options, own_config=config is not None, given=overrides or {}
                )
                _add_vectors(plan, folder, encoder, own_config=config is not None)
                folder.save_config(plan.config)
        ranks.from_writer()
        student = Scorer(folder.best, train_in(folder, ranks, gpu_id))
        if not ranks.writes:
            return student.nlp
        report = _compare(student, rows, answers)
        write_json(folder.metrics, report)
        log.info(f"\n{format_distillation(report)}\n")
        if precision is not None:
            calibrate_saved(student, folder.best, rows.dev, precision)
        return folder.hand_over(student.nlp, report)


def _inherited(rules: Rules) -> Rules:
    """What serves another metric than MAE is in the teacher's scores already."""
    return rules if rules.metric == "mae" else rules._replace(metric=None)


def _resumes(folder: RunFolder, teacher: Teacher, *, force: bool, resume: bool) -> bool:
    """Whether the student goes on from its checkpoint."""
    is_other = folder.teacher.exists() and folder.teacher.read_text() != teacher.identity.hex()
    if resume and not force and is_other and (folder.checkpoint.exists() or folder.best.exists()):
        raise HanError(f"The student in {folder.path} has another teacher. Train a new one with `force=True`.")
    was_asking = folder.teacher.exists() or folder.old_answers.exists()
    if resume and not force and was_asking and not folder.checkpoint.exists():
        return False
    return folder.resumes(force=force, resume=resume)


def _write_corpus(
    plan: Plan,
    folder: RunFolder,
    rows: Pile,
    answers: Answers,
    options: ReadOptions,
    *,
    own_config: bool,
    given: Mapping[str, Any],
) -> None:
    labels = list(answers.labels)
    space, named = LabelSpace(tuple(labels), True, plan.rules), {one for row in rows.labelled for one in row.labels}
    if strange := {one for one in named if not space.leaves_of(one) and not plan.rules.is_out_of_scope(one)}:
        warn(f"The teacher lacks these labels, so its answers will speak against them: {', '.join(sorted(strange))}")
    with open_converter(folder.corpus, ReadOptions(), plan.seed, plan.rules) as converter:
        converter.reading = rows.unlabelled.sources[0].schema.keywords() | options.keywords()
        converter.read(
            rows.training_rows(answers),
            {
                "dev": [{"text": record.text, "cats": cats} for record, cats in answers.usable(rows.held_out)] or 0.1,
                "test": 0,
            },
            multi_label=not (plan.settings.exclusive_classes and answers.exclusive),
            known_labels=labels,
        )
        converter.split(compare=False)
        folder.start_over(options.text_column, converter.rules)
        converter.write(plan.tokenizer)
    if not own_config:
        fitted = {"folds": 0, "min_steps": _MIN_STEPS}, {"max_weights": min(_MAX_WEIGHTS, _MAX_NGRAMS * len(labels))}
        for block, settings in zip((corpus_callback(plan.config), classifier_block(plan.config)["ngrams"]), fitted):
            block.update({k: v for k, v in settings.items() if not any(name.endswith(f".{k}") for name in given)})
    if converter.multi_label:
        make_multi_label(plan.config)
    bound_memory(plan.config, sharded=folder.train.is_dir())


def _add_vectors(plan: Plan, folder: RunFolder, encoder: EncoderBranch | None, *, own_config: bool) -> None:
    """From the teacher's encoder if it has one, or else by word2vec."""
    width = plan.settings.word2vec_width()
    if not width or not reads_vectors(plan.config) or plan.config["paths"]["vectors"]:
        return
    if not own_config and not classifier_block(plan.config)["embed"]["width"]:
        width = _WIDTH
    if encoder is None:
        return preparation.add_word2vec(plan, folder, None, width)
    batches = minibatch(read_docs(plan.tokenizer, folder.train, ReadOptions()), 1000)
    words, vectors = encoder_vectors(encoder, plan.tokenizer, map(plan.settings.token_type.of, batches), width)
    save_vectors(str(plan.tokenizer.lang), words, vectors, folder.vectors)
    plan.config["paths"]["vectors"] = str(folder.vectors.resolve())


def _compare(student: Scorer, rows: Pile, answers: Answers) -> dict[str, Any]:
    def decisions(cats: Iterable[dict[str, float]]) -> np.ndarray:
        spelled = ({student.spell(label): value for label, value in own.items()} for own in cats)
        return student.space.predict(np.array([[own.get(name, 0) for name in student.labels] for own in spelled]))

    def student_cats(records: list[Record]) -> tuple[list[dict[str, float]], float]:
        parts = [student.score(texts_of(batch)) for batch in in_batches(records)]
        return [cats for part in parts for cats in part.cats], sum(part.seconds for part in parts)

    student_cats(sample(rows.to_train_on(), 256))  # The first call loads the kernels.
    held_out, taught = zip(*(list(answers.usable(rows.held_out)) or islice(answers.usable(rows.to_train_on()), 1)))
    cats, seconds = student_cats(list(held_out))
    agreement = (decisions(cats) == decisions(taught)).all(1).mean()
    sides: dict[str, dict[str, Any]] = {
        "teacher": {"texts_per_second": answers.texts_per_second, "megabytes": answers.teacher.size / 1e6},
        "student": {
            "texts_per_second": len(cats) / seconds,
            "megabytes": len(student.component.pipe.to_bytes(exclude=["vocab"])) / 1e6,
        },
    }
    if rows.dev:
        targets = student.space.targets(student.targets(record, student.labels) for record in rows.dev)
        truths = student.space.to_hard_labels(targets)
        teachers = [{} if isinstance(one, str) else one for one in map(answers.cats, rows.dev)]
        for side, own in ("teacher", teachers), ("student", student_cats(rows.dev)[0]):
            right = student.space.are_right(decisions(own), truths)
            sides[side]["accuracy"] = float(right[student.space.are_exact(truths)].mean())
    return sides | {"agreement": float(agreement), "held_out_texts": len(cats), "dev_rows": len(rows.dev)}  # type: ignore[operator]
