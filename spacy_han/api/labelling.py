"""`label`."""

from collections.abc import Callable, Iterable, Iterator
from os import PathLike
from typing import Any

from ..errors import HanError, log, require_extra, warn
from ..io.data import Data, sample
from ..io.descriptions import read_descriptions
from ..io.options import ReadOptions
from ..io.records import Record, in_batches, list_places
from ..io.results import Result, Results
from ..io.schema import column_named
from ..labels.spelling import label_key, spelling
from ..scoring.workers import Workers
from ..teachers.answers import Answers
from ..teachers.store import open_store
from ..teachers.teacher import Teacher, make_teacher
from ..text.variety import clusters, word_vectors
from .boundary import public_call

_CANDIDATES_PER_ROW = 20


@public_call(labels=False)
def label(
    data: Any,
    *,
    teacher: Any = None,
    llm: str | None = None,
    base_url: str | None = None,
    label_descriptions: Any = None,
    n: int | None = None,
    multi_label: bool = False,
    output: str | PathLike | None = None,
    force: bool = False,
    resume: bool = False,
    options: ReadOptions,
) -> Any:
    """Each row of `data`, in order, with a teacher's answer in `label`. A row that has a label there keeps it.

    teacher: A pipeline, or a function from a list of texts to labels or scores.
    llm, base_url: In its place, a language model's name and its server's address. The key is read from OPENAI_API_KEY.
    label_descriptions: The labels: a list of names, or a dict or a table of what each means. `llm` needs it.
    n: The most texts to ask about, chosen to be varied. The other rows stay blank.
    multi_label: Whether `llm` may give any number of labels.
    output: As in `predict`. The answers are kept beside it, and no text is asked about twice.
    resume: Whether to trust the kept answers of a teacher that runs your own code.
    """
    if n is not None and n < 1:
        raise HanError("`n=` must be at least 1.")
    descriptions = {} if label_descriptions is None else read_descriptions(label_descriptions, options.encoding)
    asked = _choose_teacher(teacher, llm, base_url, descriptions, multi_label)
    records = Data(data, options, labelled=False)
    column = column_named(records.sources[0].table.columns, "label") or "label"
    results = Results(records, output, {column: ""}, force=force, fills=column)
    for batch in in_batches(records):
        results.survey(batch)

    def blank() -> Iterator[Record]:
        return (record for record in records if record.text and not spelling(record.row.fields.get(column)))

    with open_store(results.output, asked, resume=resume) as store:
        answers = Answers(asked, store)
        chosen = None if n is None else _varied(answers, blank, n)

        def wanted() -> Iterator[Record]:
            return (record for record in blank() if chosen is None or record.text in chosen)

        new, whom = sum(1 for _ in answers.unanswered(wanted())), getattr(asked, "address", "the teacher")
        log.info(f"Sending {new:,} texts to {whom}. Other rows have a label or a kept answer, or are left blank.")
        try:
            answers.ask(wanted, "Asking")
        finally:
            if tokens := getattr(asked, "tokens", None):
                log.info(f"Tokens used: {tokens['prompt']:,} in prompts and {tokens['completion']:,} in answers")
        answers.list_unusable(wanted(), "Left blank")
        spellings, strange = {label_key(name): name for name in descriptions}, list[Any]()

        def cell(record: Record) -> Any:
            if spelling(own := record.row.fields.get(column)):
                return own
            if not record.text or chosen is not None and record.text not in chosen:
                return None
            if isinstance(cats := answers.cats(record), str):
                return None
            is_one = answers.names_one
            names = [max(cats, key=cats.__getitem__)] if is_one else [name for name in cats if cats[name] >= 0.5]
            if spellings and any(label_key(name) not in spellings for name in names):
                strange.append(record.row.place)
                return None
            names = [spellings.get(label_key(name), name) for name in names]
            return names[0] if is_one else names

        results.sample[column] = "" if answers.names_one else [""]
        delivered = results.deliver(
            [Result(one, {column: cell(one)}) for one in batch] for batch in in_batches(records)
        )
    if strange:
        warn(f"Left blank, because the teacher's answer is not in `label_descriptions=`: {list_places(strange)}")
    return delivered


def _choose_teacher(
    teacher: Any, llm: str | None, base_url: str | None, descriptions: dict[str, str], multi_label: bool
) -> Teacher:
    if (teacher is None) == (llm is None):
        raise HanError("Give either `llm=` with `base_url=`, or in Python a teacher.")
    if llm is None:
        return make_teacher(teacher, None, Workers(), list(descriptions))
    if not base_url:
        raise HanError(
            "Give `base_url=`, the server's address. There is no default, so that texts go only where you say."
        )
    if len(descriptions) < 2 - multi_label:
        raise HanError("A language model needs the labels to choose from. Give at least two in `label_descriptions=`.")
    require_extra("openai", "llm", "`llm=`")
    from ..teachers.llm import LanguageModel

    return LanguageModel(llm, base_url, descriptions, multi_label)


def _varied(answers: Answers, records: Callable[[], Iterable[Record]], n: int) -> set[str]:
    """Texts with a kept answer come first, since they cost nothing. Then the middle text of each cluster."""
    kept = list(dict.fromkeys(record.text for record in records() if answers.store.get(record.text)))[:n]
    texts, wanted = [one.text for one in sample(answers.unanswered(records()), _CANDIDATES_PER_ROW * n)], n - len(kept)
    if not wanted or len(texts) <= wanted:
        return {*kept, *texts[:wanted]}
    vectors = word_vectors(texts)
    return {
        *kept,
        *(texts[rows[(vectors[rows] @ vectors[rows].mean(0)).argmax()]] for rows in clusters(vectors, wanted)),
    }
