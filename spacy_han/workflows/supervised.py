"""`train`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import srsly
from spacy.language import Language

from ..bridge.devices import use_gpu
from ..calls import public
from ..corpus.options import ReadOptions
from ..errors import HanError, log
from ..files import write_json
from ..report.terminal import format_metrics
from ..scoring.evaluation import measure
from ..scoring.scorer import Model, Scorer
from ..training import preparation
from ..training.folder import RunFolder
from ..training.preparation import Plan
from ..training.ranks import Ranks, join_ranks
from ..training.recipes import recipe_to_go_on, training_recipe
from ..training.run import train_in

_HEADINGS = {
    "dev": "On the dev set, which also chose and calibrated the model:",
    "cross-validation": "By cross-validation: each row was scored by a model that had not learned from it.\n"
    "The saved model learned from every row.",
}


@public(labels=True)
def train(
    data: Any,
    *,
    out: str | os.PathLike | None = None,
    lang: str | None = None,
    config: str | os.PathLike | Mapping | None = None,
    dev: Any = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    encoder: str | os.PathLike | Sequence[str | os.PathLike] | None = None,
    label_descriptions: Any = None,
    from_: Model | None = None,
    vectors: str | os.PathLike | None = None,
    unlabelled: Any = None,
    class_weights: bool = False,
    multi_label: bool = False,
    gpu_id: int = -1,
    force: bool = False,
    resume: bool = False,
    options: ReadOptions,
) -> Language:
    """Train a classifier, and return its pipeline. Its held-out figures are in `nlp.meta["performance"]`.

    data: Paths, a DataFrame, an Arrow table, a Dataset, or an iterable of dicts or of (text, label) pairs.
    out: A folder for the corpus, the checkpoint and `model-best`. Without it, nothing stays on disk.
    lang: The language's code. By default the config's, or "en".
    config: A shipped config's name, a file or a `Config`. By default "han", or "bilstm" for Chinese.
    dev: Dev data, or the share of `data` to hold out. By default 0.1, but a small corpus is cross-validated.
    seed: For the split, the vectors and training.
    overrides: Config settings by dotted name, such as {"training.dropout": 0.2}.
    encoder: Hugging Face names or folders for the encoder branch. Alone, it implies the config "few".
    label_descriptions: A dict or a table of what each label means, for the encoder branch.
    from_: A trained model to go on from. It is not changed.
    vectors: A word2vec or GloVe file, or a spaCy pipeline, in place of training vectors.
    unlabelled: More text to train vectors on.
    class_weights: Whether to give rare labels more weight.
    multi_label: Whether to use `textcat_multilabel`, whatever the rows show.
    force: Whether to replace an earlier model in `out`.
    resume: Whether to go on from the last checkpoint in `out`.
    """
    if vectors and unlabelled is not None:
        raise HanError("`unlabelled=` is for training vectors, and `vectors=` replaces that. Give only one.")
    if from_ is not None and (config or encoder or vectors or unlabelled is not None):
        raise HanError(
            "With `from_=`, the model keeps its own settings and vectors. "
            "Leave out `config=`, `encoder=`, `vectors=` and `unlabelled=`."
        )
    with open_run(out, gpu_id, resume=resume) as (folder, ranks, gpu_id):
        if ranks.writes and folder.resumes(force=force, resume=resume):
            log.info(f"Resuming with {folder.config} and its corpus. The data and settings given now are not read.")
        elif ranks.writes:
            plan = make_plan(config, lang, seed, overrides, encoder=encoder, class_weights=class_weights, base=from_)
            if label_descriptions is not None:
                plan.describe_labels(label_descriptions, options)
            more_text = None if unlabelled is None else preparation.read_unlabelled(plan, unlabelled, options)
            if vectors:
                preparation.use_given_vectors(plan, folder, vectors)
            preparation.write_corpus(plan, folder, data, dev, options, multi_label)
            preparation.add_word2vec(plan, folder, more_text)
            folder.save_config(plan.config)
        ranks.from_writer()
        component = train_in(folder, ranks, gpu_id)
        return _finish(Scorer(folder.best, component), folder, ranks)


def make_plan(
    config: Any,
    lang: str | None,
    seed: int | None,
    overrides: Mapping[str, Any] | None,
    *,
    encoder: Any = None,
    class_weights: bool = False,
    base: Model | None = None,
) -> Plan:
    if seed is not None and not 0 <= seed < 2**32:
        raise HanError(f"`seed={seed}` is out of range. Give a whole number from 0 to {2**32 - 1}.")
    settings = ({} if seed is None else {"system.seed": int(seed)}) | dict(overrides or {})
    encoders = list(map(os.fspath, [encoder] if isinstance(encoder, str | os.PathLike) else encoder or ()))
    trained = None if base is None else Scorer(base).nlp
    if trained is not None:
        if lang not in (None, trained.lang):
            raise HanError(f"The model in `from_=` reads '{trained.lang}'. Leave out `lang=`.")
        config = recipe_to_go_on(trained.config)
    return Plan.of(training_recipe(config, lang, settings, encoders=encoders, class_weights=class_weights), trained)


@contextmanager
def open_run(out: str | os.PathLike | None, gpu_id: int, *, resume: bool) -> Iterator[tuple[RunFolder, Ranks, int]]:
    """The run's folder, locked; the ranks that share the run; and this rank's GPU."""
    if gpu_id >= 0:
        gpu_id += int(os.environ.get("LOCAL_RANK", 0))  # Under torchrun, each rank takes the next GPU.
    use_gpu(gpu_id)
    with join_ranks(gpu=gpu_id >= 0) as ranks:
        if out is None and (resume or ranks.world > 1):
            raise HanError("Give `out=`. A run that is resumed, or shared between ranks, needs a folder.")
        with TemporaryDirectory(prefix="spacy-han-") if out is None else nullcontext(out) as path:
            folder = RunFolder(Path(path), temporary=out is None)
            with folder.lock() if ranks.writes else nullcontext():
                yield folder, ranks, gpu_id


def _finish(scorer: Scorer, folder: RunFolder, ranks: Ranks) -> Language:
    nlp = scorer.nlp
    if ranks.writes and folder.dev.exists():
        metrics, _ = measure(scorer, scorer.read(folder.dev, ReadOptions(), labelled=True))
        write_json(folder.metrics, metrics | {"method": "dev"})
    if ranks.writes and folder.metrics.exists():
        metrics = srsly.read_json(folder.metrics)
        nlp.meta["performance"] = {
            name: metrics[name] for name in ("accuracy", "accuracy_interval", "micro_f1", "macro_f1", "method")
        }
        write_json(
            folder.best / "meta.json",
            srsly.read_json(folder.best / "meta.json") | {"performance": nlp.meta["performance"]},
        )
        log.info(f"\n{_HEADINGS[metrics['method']]}\n{format_metrics(metrics)}")
    elif ranks.writes:
        log.info("\nEvery row went into training, so measure the model on other data.")
    if folder.temporary:
        paths = nlp.config["paths"]
        paths.update({name: None for name, path in paths.items() if str(path).startswith(str(folder.path.resolve()))})
    elif ranks.writes:
        log.info(f"\nThe model is in {folder.best}")
    return nlp
