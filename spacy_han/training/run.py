"""`spacy han train`: from a user's file to a model. Everything that it makes stays in one folder."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import spacy
from spacy.language import Language
from spacy.training.initialize import init_nlp
from thinc.api import Config

from ..bridge.pipes import find_classifier
from ..corpus.convert import Part, convert
from ..corpus.summary import Summary
from ..corpus.tables import ReadOptions
from ..corpus.vectors import import_vectors, read_docs, train_vectors
from ..errors import HanError
from ..files import remove, write_json, write_text
from ..settings import CharPinyinSettings, WordSettings
from .checkpoints import Progress
from .loop import BEST, CHECKPOINT, train
from .ranks import Ranks
from .recipes import blank_pipeline, bound_memory, classifier_name, corpus_callback, load_recipe, make_multi_label

CONFIG, METRICS = "config.cfg", "dev-metrics.json"
_MARKER = "text-columns.json"  # For the model's meta. It also shows that `train` made the corpus beside it.


@dataclass(frozen=True)
class Job:
    input: Path
    out: Path
    options: ReadOptions = ReadOptions()
    lang: str | None = None
    config: str | None = None
    overrides: dict[str, Any] = field(default_factory=dict)
    dev: Part | None = None
    multi_label: bool = False
    class_weights: bool = False
    vectors: str | None = None
    unlabelled: tuple[Path, ...] = ()
    seed: int | None = None

    @property
    def dev_path(self) -> Path:
        return self.out / "corpus" / "dev.spacy"

    def classifier(self) -> str:
        return classifier_name(spacy.util.load_config(self.out / CONFIG))


def prepare(job: Job, *, force: bool, resume: bool, show: Callable[[Summary], None]) -> None:
    """Write the corpus, the vectors and the config, unless there is a run to resume."""
    if resume and force:
        raise HanError("--resume goes on with a run and --force starts it again. Give only one.")
    if resume and (job.out / CHECKPOINT).exists():
        show(Summary(lines=[f"Resuming with {job.out / CONFIG} and its corpus. INPUT and settings are not read."]))
        return
    if (job.out / BEST).exists() and not force:
        cure = "Choose another folder, or train again with --force to replace it."
        if (job.out / CHECKPOINT).exists():
            raise HanError(f"{job.out / BEST} already exists. {cure} --resume goes on with an interrupted run.")
        raise HanError(f"{job.out / BEST} is from an earlier run, and there is no checkpoint to go on from. {cure}")
    corpus = job.out / "corpus"
    in_the_way = [path for path in (job.out / CONFIG, *corpus.glob("*.spacy")) if path.exists()]
    if in_the_way and not force and not (corpus / _MARKER).exists():
        raise HanError(f"Training did not write {in_the_way[0]}, and would replace it. Use another folder, or --force.")
    if job.vectors and job.unlabelled:
        raise HanError("--unlabelled is for training vectors, and --vectors replaces that. Give only one.")

    overrides = ({} if job.seed is None else {"system.seed": job.seed}) | job.overrides
    # The pipe is renamed for multi-label data, which is not known yet. Either name can be overridden.
    if "textcat" in load_recipe(job.config, job.lang, {})["components"]:
        overrides = {key.replace(".textcat_multilabel.", ".textcat."): value for key, value in overrides.items()}
    config = load_recipe(job.config, job.lang, overrides)
    if job.class_weights:
        config["components"][classifier_name(config)].get("model", {})["class_weights"] = True
    nlp, seed = blank_pipeline(config), config.interpolate()["training"]["seed"] or 0
    # Building the pipeline now reports a wrong setting or a missing extra before any long step.
    component = find_classifier(spacy.util.load_model_from_config(config, auto_fill=True), classifier_name(config))
    embed = component.shim.settings.embed
    if job.unlabelled and not isinstance(embed, WordSettings | CharPinyinSettings):
        raise HanError("This config's embedding takes no word2vec vectors. Leave out --unlabelled.")
    unlabelled = [
        read_docs(nlp, path, ReadOptions(encoding=job.options.encoding), job.options.text_columns)
        for path in job.unlabelled
    ]
    vectors = job.vectors and import_vectors(str(nlp.lang), job.vectors, job.out / "vectors")

    def end_earlier_run() -> None:
        """Its checkpoint must not outlive its corpus."""
        remove(job.out / CHECKPOINT)
        remove(job.out / METRICS)
        write_json(corpus / _MARKER, job.options.text_columns)

    summary = convert(
        nlp,
        job.input,
        corpus,
        job.options,
        dev=job.dev,
        test=0,
        multi_label=job.multi_label or not component.exclusive,
        seed=seed,
        before_writing=end_earlier_run,
    )
    show(summary)
    if summary.multi_label:
        make_multi_label(config)
    train_path = corpus / "train.spacy"
    wanted = config["initialize"]["vectors"] == "${paths.vectors}" and not config["paths"]["vectors"]
    if not vectors and (wanted or unlabelled) and isinstance(embed, WordSettings | CharPinyinSettings):
        docs = chain(read_docs(nlp, train_path, job.options), *unlabelled)
        train_vectors(nlp, docs, job.out / "vectors", width=embed.width or embed.USUAL_WIDTH, seed=seed)
        vectors = str((job.out / "vectors").resolve())
    if vectors:
        config["paths"]["vectors"], config["initialize"]["vectors"] = vectors, "${paths.vectors}"
    config["paths"]["train"] = str(train_path.resolve())
    config["paths"]["dev"] = str((job.dev_path if job.dev_path.exists() else train_path).resolve())
    if not corpus_callback(config) and config["training"]["max_epochs"] <= 0 and not config["training"]["max_steps"]:
        raise HanError("The config sets no end to training. Set training.max_steps or training.max_epochs.")
    bound_memory(config, sharded=train_path.is_dir())
    write_text(job.out / CONFIG, config.to_str(interpolate=False))


def initialize(config: Config, gpu_id: int) -> Language:
    epochs = config["training"]["max_epochs"]
    if epochs == 0 and corpus_callback(config):
        config["training"]["max_epochs"] = -1  # The callback finds the labels, so spaCy need not read it all.
    nlp = init_nlp(config, use_gpu=gpu_id)
    nlp.config["training"]["max_epochs"] = config["training"]["max_epochs"] = epochs
    return nlp


def _load_config(out: Path) -> Config:
    """The folder may have been moved or copied, and another run may stand at its old place."""
    config = spacy.util.load_config(out / CONFIG, interpolate=False)
    paths = config["paths"]
    old = Path(paths["train"]).parent.parent
    for name in "train", "dev", "vectors":
        if paths[name] and Path(paths[name]).is_relative_to(old):
            paths[name] = str(out.resolve() / Path(paths[name]).relative_to(old))
    return config


def run(job: Job, ranks: Ranks, gpu_id: int) -> Progress:
    nlp = initialize(_load_config(job.out), gpu_id)
    nlp.meta["text_columns"] = json.loads((job.out / "corpus" / _MARKER).read_text("utf-8"))
    return train(nlp, find_classifier(nlp, job.classifier()), job.out, ranks, has_dev=job.dev_path.exists())
