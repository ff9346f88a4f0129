"""The `label` function, which fills in a table's labels with a teacher's answers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any

from ..errors import HanError, log, require_extra, warn
from ..io.data import Data, sample
from ..io.label_files import read_descriptions
from ..io.options import ReadOptions
from ..io.outputs import Outputs
from ..io.records import Record, in_batches
from ..io.results import Results
from ..io.schema import column_named
from ..io.tables import list_places
from ..labels.spelling import label_key, spelling
from ..pipeline.components import classifiers
from ..scoring.scorer import Scorer
from ..scoring.workers import Workers
from ..teachers.answers import Answers
from ..teachers.store import open_store
from ..teachers.teacher import DecidingTeacher, PipelineTeacher, Teacher, make_teacher
from ..text.clustering import clusters, word_vectors
from .calls import public_call
from .options import PYTHON_ONLY, Force, LabelDescriptions, MultiLabel, Option, OutputTable

_CANDIDATES_PER_ROW = 20


@public_call(labels=False)
def label(
    data: object,
    *,
    teacher: Annotated[
        object, Option("A pipeline, or a function from a list of texts to labels or scores.", flag=PYTHON_ONLY)
    ] = None,
    llm: Annotated[str | None, Option("A language model's name on its server.", metavar="NAME")] = None,
    base_url: Annotated[str | None, Option("That server. Any key is read from OPENAI_API_KEY.", metavar="URL")] = None,
    label_descriptions: LabelDescriptions = None,
    n: Annotated[int | None, Option("Ask about at most this many texts, chosen to be varied.", least=1)] = None,
    multi_label: MultiLabel = False,
    output: OutputTable = None,
    force: Force = False,
    resume: Annotated[
        bool, Option("Trust the kept answers of a teacher that runs your code.", flag=PYTHON_ONLY)
    ] = False,
    options: ReadOptions,
) -> Any:
    """Return each row of `data`, in order, with a teacher's answer in `label`. A row with a label there keeps it.

    Rows come back as they do from `predict`. The answers are kept beside `output`, so no text is asked about twice.
    """
    descriptions = {} if label_descriptions is None else read_descriptions(label_descriptions, options.encoding)
    asked = _choose_teacher(teacher, llm, base_url, descriptions, multi_label)
    records = Data(data, replace(options, feature_column=tuple(asked.features)), labelled=False)
    column = column_named(records.sources[0].table.columns, "label") or "label"
    results = Results(records, output, {column: ""}, Outputs("label", force=force), fills=column)
    for batch in in_batches(records):
        results.survey(batch)

    # A Hugging Face `ClassLabel` column holds codes for these names, and -1 where a row has no label.
    classes = records.sources[0].table.class_names.get(column)

    def has_label(record: Record) -> bool:
        return spelling(record.row.fields.get(column)) not in ("", "[]", "-1" if classes else "")

    def blank() -> Iterator[Record]:
        return (record for record in records if record.text and not has_label(record))

    with open_store(results.output, asked, resume=resume) as store:
        answers = Answers(asked, store)
        chosen = None if n is None else _varied(answers, blank, n)

        def is_wanted(record: Record) -> bool:
            return bool(record.text) and not has_label(record) and (chosen is None or record.text in chosen)

        def wanted() -> Iterator[Record]:
            return filter(is_wanted, records)

        new_count = sum(1 for _ in answers.unanswered(wanted()))
        recipient = getattr(asked, "address", "the teacher")
        log.info(
            f"Sending {new_count:,} texts to {recipient}. Other rows have a label or a kept answer, or are left blank."
        )
        try:
            answers.ask(wanted, "Asking")
        finally:
            if tokens := getattr(asked, "tokens", None):
                log.info(f"Tokens used: {tokens['prompt']:,} in prompts and {tokens['completion']:,} in answers")
        answers.list_unusable(wanted(), "Left blank")
        codes = {label_key(name): code for code, name in enumerate(classes or ())}  # A column of codes gets codes.
        cells: Mapping[str, object] = codes or {label_key(name): name for name in descriptions}
        unknown_places = []

        def cell(record: Record) -> object:
            """Return the row's new cell. With no usable answer, a label or a code stays, and other cells get None."""
            names = answers.chosen_labels(record) if is_wanted(record) else None
            if names and cells and any(label_key(name) not in cells for name in names):
                unknown_places.append(record.row.place)
                names = None
            if names is None:
                return record.row.fields.get(column) if classes or has_label(record) else None
            values = [cells.get(label_key(name), name) for name in names]
            return values[0] if answers.gives_one_label else values

        typical = 0 if classes else ""
        results.sample[column] = typical if answers.gives_one_label else [typical]
        delivered = results.deliver(
            [(record, {column: cell(record)}) for record in batch] for batch in in_batches(records)
        )
    if unknown_places:
        known = f"the classes of {column!r}" if classes else "`label_descriptions=`"
        warn(f"Left blank, because the teacher's answer is not in {known}: {list_places(unknown_places)}")
    return delivered


def _choose_teacher(
    teacher: Any, llm: str | None, base_url: str | None, descriptions: dict[str, str], multi_label: bool
) -> Teacher:
    if (teacher is None) == (llm is None):
        raise HanError("Give either `llm=` with `base_url=`, or in Python a teacher.")
    if llm is None:
        asked = make_teacher(teacher, None, Workers(), list(descriptions))
        if isinstance(asked, PipelineTeacher) and classifiers(asked.scorer.nlp):
            return DecidingTeacher(Scorer(asked.scorer.nlp))
        return asked
    if not base_url:
        raise HanError(
            "Give `base_url=`, the server's address. There is no default, so that texts go only where you say."
        )
    # One label is enough with `multi_label`, since the answer can then be yes or no.
    if len(descriptions) < 2 - multi_label:
        raise HanError("A language model needs the labels to choose from. Give at least two in `label_descriptions=`.")
    require_extra("openai", "llm", "`llm=`")
    from ..teachers.llm import LanguageModel

    return LanguageModel(llm, base_url, descriptions, multi_label)


def _varied(answers: Answers, records: Callable[[], Iterable[Record]], n: int) -> set[str]:
    """Return up to `n` varied texts to label.

    Texts with a kept answer come first, since they cost nothing. The rest are the most central text of each cluster.
    """
    kept = list(dict.fromkeys(record.text for record in records() if answers.has_reply(record)))[:n]
    texts = [record.text for record in sample(answers.unanswered(records()), _CANDIDATES_PER_ROW * n)]
    wanted = n - len(kept)
    if not wanted or len(texts) <= wanted:
        return {*kept, *texts[:wanted]}
    vectors = word_vectors(texts)
    return {
        *kept,
        *(texts[rows[(vectors[rows] @ vectors[rows].mean(0)).argmax()]] for rows in clusters(vectors, wanted)),
    }
