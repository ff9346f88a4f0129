"""`distill`."""

import heapq
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from spacy.language import Language
from spacy.util import minibatch

from .._util.files import remove, write_json
from ..decisions.held_out import fingerprint
from ..errors import HanError, log, warn
from ..io.data import Data, sample
from ..io.options import ReadOptions
from ..io.records import Record, in_batches
from ..labels.spelling import label_key, true_labels
from ..model.branches.encoder import encoder_of
from ..pipeline.components import classifiers
from ..pipeline.loading import Model
from ..report.terminal import format_distillation
from ..scoring.scorer import AnyScorer, Scorer, texts_of
from ..scoring.workers import Workers
from ..teachers.answers import Answers, Teacher, encoder_vectors, splice_texts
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

_MAX_HELD_OUT = 2000
_FEW_TEXTS = 1000
_ONE_SIDED_SHARE = 0.9
_ENOUGH_CHARACTERS = 4_000_000  # Past this, made-up text is not worth the teacher's time.
_MIN_STEPS = 2500
# These keep the default student under 25 MB.
_WIDTH, _MAX_NGRAMS, _MAX_WEIGHTS = 128, 250_000, 1_500_000


@public_call(labels=True)
def distill(
    teacher: Model,
    unlabelled: Any,
    *,
    labelled: Any = None,
    out: str | os.PathLike | None = None,
    dev: Any = None,
    precision: float | None = None,
    extra_text: float = 1.0,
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

    teacher: Any pipeline that sets `doc.cats`, its folder, or its installed name.
    unlabelled: Texts for the teacher to score: paths, a DataFrame, or an iterable.
    labelled: Rows with true labels, which the student learns from too.
    dev: Labelled rows that the teacher did not learn from. The student will not, so they give the accuracy of both.
    precision: Stores a threshold, chosen on `dev`, from which `doc._.decision` is right at least this often.
    extra_text: For each unlabelled text, how many more to make by cutting and splicing. 0 makes none.
    lang: By default the teacher's.
    n_process, scheduler: Where the teacher runs, as in `predict`.
    resume: Whether to go on in `out`, with the teacher's answers so far and any checkpoint.

    The other keywords are `train`'s.
    """
    check_precision(precision)
    if precision is not None and dev is None:
        raise HanError("`precision=` needs labelled rows that neither model learns from. Give them as `dev=`.")
    if extra_text < 0:
        raise HanError("`extra_text=` must be at least 0.")
    workers = Workers(n_process, scheduler, gpu_id)
    workers.check(teacher)
    with open_run(out, gpu_id, resume=resume) as (folder, ranks, gpu_id):
        if ranks.writes:
            was_asking = resume and not force and folder.answers.exists() and not folder.checkpoint.exists()
            trains_on = not was_asking and folder.resumes(force=force, resume=resume)
            scorer = AnyScorer(teacher, component, -1 if isinstance(teacher, Language) else workers.own_gpu)
            plan = make_plan(config, lang or scorer.nlp.lang, seed, overrides)
            rows = _Rows.read(scorer, unlabelled, labelled, dev, options)
            if force:  # The old checkpoint goes now, so that `resume` after a kill cannot hand back the old student.
                remove(folder.answers)
                remove(folder.checkpoint)
            folder.answers.mkdir(parents=True, exist_ok=True)
            asked = Teacher(scorer, component, workers, folder.answers)
            answers = rows.ask(asked, extra_text, plan)
            if not trains_on:
                _write_corpus(
                    plan, folder, rows, answers, options, own_config=config is not None, given=overrides or {}
                )
                _add_vectors(plan, folder, scorer.nlp, own_config=config is not None)
                folder.save_config(plan.config)
        ranks.from_writer()
        student = Scorer(folder.best, train_in(folder, ranks, gpu_id))
        if not ranks.writes:
            return student.nlp
        report = _compare(student, asked, rows, answers)
        write_json(folder.metrics, report)
        log.info(f"\n{format_distillation(report)}\n")
        if precision is not None:
            calibrate_saved(student, folder.best, rows.dev, precision)
        return folder.hand_over(student.nlp, report)


@dataclass
class _Asked:
    train: Answers
    extra: Answers
    held_out: Answers
    dev: Answers


@dataclass
class _Rows:
    """The user's data. The student learns from no text that it is measured on."""

    unlabelled: Data
    labelled: Iterable[Record]
    dev: list[Record]
    held_out: list[Record]
    taken: set[bytes]
    """The fingerprints of all but the unlabelled texts to train on."""

    @classmethod
    def read(cls, scorer: AnyScorer, unlabelled: Any, labelled: Any, dev: Any, options: ReadOptions) -> "_Rows":
        def labelled_rows(data: Any, part: str, role: str) -> list[Record]:
            if data is None:
                return []
            records = scorer.read(data, options, labelled=True, part=part, role=role)
            found = list(records)
            records.finish_pass(len(found))
            return found

        known, checks = labelled_rows(labelled, "train", "labelled"), labelled_rows(dev, "dev", "dev")
        taken = {fingerprint(record.text) for record in known}
        unseen = [record for record in checks if fingerprint(record.text) not in taken]
        if checks and not unseen:
            raise HanError("Every row of `dev=` is also in `labelled=`. Give rows that neither model learns from.")
        if len(unseen) < len(checks):
            warn(f"Left out of `dev=`, because they are also in `labelled=`: {len(checks) - len(unseen):,} rows")
        taken |= {fingerprint(record.text) for record in unseen}
        # The unlabelled data need not have the labelled data's columns.
        texts = Data(
            unlabelled,
            ReadOptions(encoding=options.encoding).remembering(scorer.reading | options.keywords())
            if known
            else options.remembering(scorer.reading),
            labelled=False,
            part="train",
            role="unlabelled",
        )
        rows = cls(texts, known, unseen, [], taken)
        keys = {fingerprint(record.text) for record in rows.to_train_on()}
        if len(keys) < 2:
            raise HanError(f"There are only {len(keys)} new texts in {texts.name}. A student needs thousands.")
        if len(keys) < _FEW_TEXTS:
            warn(
                f"There are only {len(keys):,} different unlabelled texts. A student learns only what the teacher "
                "shows it on such texts, so it will fall well short. Give several thousand."
            )
        held = set(heapq.nsmallest(max(1, min(_MAX_HELD_OUT, len(keys) // 20)), keys))
        rows.held_out = list({key: r for r in texts if r.text and (key := fingerprint(r.text)) in held}.values())
        rows.taken |= held
        return rows

    def to_train_on(self) -> Iterator[Record]:
        return (record for record in self.unlabelled if record.text and fingerprint(record.text) not in self.taken)

    def ask(self, teacher: Teacher, extra_text: float, plan: Plan) -> _Asked:
        lengths = [len(record.text) for record in self.to_train_on()]
        held_out = teacher.ask(self.held_out, len(self.held_out), "Asking the teacher")
        _warn_if_one_sided(held_out)  # Before the long step.
        train = teacher.ask(self.to_train_on(), len(lengths), "Asking the teacher")
        count = round(len(lengths) * min(extra_text, max(0, _ENOUGH_CHARACTERS / sum(lengths) - 1)))
        sources = [record.text for record in sample(self.to_train_on(), 50_000)] if count else []
        made = splice_texts(sources, count, plan.seed, spaced=plan.tokenizer.lang not in ("zh", "ja", "th"))
        made = [text for text in made if fingerprint(text) not in self.taken]
        extra = teacher.ask(Data(made, ReadOptions(), labelled=False) if made else [], len(made), "Asking about more")
        return _Asked(train, extra, held_out, teacher.ask(self.dev, len(self.dev), "Asking about dev"))


def _warn_if_one_sided(answers: Answers) -> None:
    decisions = Counter(tuple(true_labels(row["cats"])) for row in answers)
    (labels, count), total = decisions.most_common(1)[0], decisions.total()
    if count >= _ONE_SIDED_SHARE * total and total >= 5:
        warn(
            f"The teacher gives {' and '.join(map(repr, labels)) or 'no label'} to {count / total:.0%} of a sample of "
            "the texts, so the student will learn little of the other labels. Check that they are the right texts."
        )


class _TrainingRows:
    def __init__(self, rows: _Rows, answers: _Asked) -> None:
        self.rows, self.answers = rows, answers

    def __iter__(self) -> Iterator[dict[str, Any]]:
        yield from self.answers.train
        yield from self.answers.extra
        none = dict.fromkeys(next(iter(self.answers.held_out))["cats"], 0.0)
        for record in self.rows.labelled:
            yield {"text": record.text, "cats": (none if record.complete else {}) | record.labels}


def _write_corpus(
    plan: Plan,
    folder: RunFolder,
    rows: _Rows,
    answers: _Asked,
    options: ReadOptions,
    *,
    own_config: bool,
    given: Mapping[str, Any],
) -> None:
    labels = list(next(iter(answers.held_out))["cats"])
    if strange := {one for r in rows.labelled for one in r.labels if label_key(one) not in map(label_key, labels)}:
        warn(f"The teacher lacks these labels, so its answers will speak against them: {', '.join(sorted(strange))}")
    with open_converter(folder.corpus, ReadOptions(), plan.seed) as converter:
        converter.reading = rows.unlabelled.sources[0].schema.keywords() | options.keywords()
        converter.read(
            _TrainingRows(rows, answers),
            {"dev": answers.held_out, "test": 0},
            multi_label=not plan.settings.exclusive_classes,
            known_labels=labels,
        )
        converter.split()
        folder.start_over(options.text_column)
        converter.write(plan.tokenizer)
    if not own_config:
        fitted = {"folds": 0, "min_steps": _MIN_STEPS}, {"max_weights": min(_MAX_WEIGHTS, _MAX_NGRAMS * len(labels))}
        for block, settings in zip((corpus_callback(plan.config), classifier_block(plan.config)["ngrams"]), fitted):
            block.update({k: v for k, v in settings.items() if not any(name.endswith(f".{k}") for name in given)})
    if converter.multi_label:
        make_multi_label(plan.config)
    bound_memory(plan.config, sharded=folder.train.is_dir())


def _add_vectors(plan: Plan, folder: RunFolder, teacher: Language, *, own_config: bool) -> None:
    """From the teacher's encoder if it has one, or else by word2vec."""
    width = plan.settings.word2vec_width()
    if not width or not reads_vectors(plan.config) or plan.config["paths"]["vectors"]:
        return
    if not own_config and not classifier_block(plan.config)["embed"]["width"]:
        width = _WIDTH
    encoder = encoder_of([branch for one in classifiers(teacher) for branch in one.classifier.branches])
    if encoder is None:
        return preparation.add_word2vec(plan, folder, None, width)
    batches = minibatch(read_docs(plan.tokenizer, folder.train, ReadOptions()), 1000)
    words, vectors = encoder_vectors(encoder, teacher, map(plan.settings.token_type.of, batches), width)
    save_vectors(str(plan.tokenizer.lang), words, vectors, folder.vectors)
    plan.config["paths"]["vectors"] = str(folder.vectors.resolve())


def _compare(student: Scorer, teacher: Teacher, rows: _Rows, answers: _Asked) -> dict[str, Any]:
    def decisions(cats: Iterable[dict[str, float]]) -> np.ndarray:
        spelled = ({student.spell(label): value for label, value in own.items()} for own in cats)
        return student.space.predict(np.array([[own.get(name, 0) for name in student.labels] for own in spelled]))

    def student_cats(records: list[Record]) -> tuple[list[dict[str, float]], float]:
        parts = [student.score(texts_of(batch)) for batch in in_batches(records)]
        return [cats for part in parts for cats in part.cats], sum(part.seconds for part in parts)

    student_cats(sample(rows.to_train_on(), 256))  # The first call loads the kernels.
    cats, seconds = student_cats(rows.held_out)
    agreement = (decisions(cats) == decisions(row["cats"] for row in answers.held_out)).all(1).mean()
    sides: dict[str, dict[str, Any]] = {
        "teacher": {"texts_per_second": answers.train.texts_per_second(), "megabytes": teacher.size / 1e6},
        "student": {
            "texts_per_second": len(cats) / seconds,
            "megabytes": len(student.component.pipe.to_bytes(exclude=["vocab"])) / 1e6,
        },
    }
    if rows.dev:
        for side, own in ("teacher", [row["cats"] for row in answers.dev]), ("student", student_cats(rows.dev)[0]):
            chosen = ({name for name, on in zip(student.labels, row) if on} for row in decisions(own))
            known = (set(student.targets(record, student.labels)) for record in rows.dev)
            right = [mine & asked == set(student.truth(record)) for mine, asked, record in zip(chosen, known, rows.dev)]
            sides[side]["accuracy"] = float(np.mean(right))
    return sides | {"agreement": float(agreement), "held_out_texts": len(cats), "dev_rows": len(rows.dev)}  # type: ignore[operator]
