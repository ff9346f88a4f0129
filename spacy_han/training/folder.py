"""The folder that a run works in: its files, its lock, and writing all that the run needs before its first step."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import spacy
import srsly
from spacy.language import Language
from thinc.api import Config

from .. import migrations
from .._util.files import check_writable, locked, naming_damage, replacing, write_json
from ..decisions.held_out import Gap, HeldOut, Prediction, Trial
from ..errors import HanError, log
from ..io.outputs import Outputs, holding_claims
from ..pipeline.loading import load_pipeline
from ..pipeline.privacy import forget_corpus
from ..pipeline.reader import DocBinCorpus, LabelledDoc
from ..report.metrics import Metrics
from .convert import write_docbins
from .corpus import Corpus
from .packaging import add_readme
from .plan import Plan, Request, make_config
from .split import OUT_OF_SCOPE_PART, Split
from .vectors import WordVectors, sample_docbins, save_vectors, train_vectors

# A config that is cut short can still parse, and would then train with default settings.
_FIRST_LINE = "# From spacy-han. Keep the last line."
_LAST_LINE = "# End of the config."
_CURE = "Train again with `force=True`."


class RunFolder:
    def __init__(self, path: Path, outputs: Outputs, *, temporary: bool = False) -> None:
        """Name the run's files. A `temporary` run cannot be resumed, so it writes no checkpoints."""
        self.path = path
        self.outputs = outputs
        self.temporary = temporary
        self.best = path / "model-best"
        self.config = path / "config.cfg"
        self.checkpoint = path / "checkpoint.safetensors"
        self.metrics = path / "dev-metrics.json"
        self.guesses = path / "guesses.json"
        self.vectors = path / "vectors"
        self.corpus = path / "corpus"
        self.plan = self.corpus / "plan.json"
        self.trial = self.corpus / "later.safetensors"
        self.teacher = self.corpus / "teacher.json"
        self.base = self.corpus / "base-model"
        self.parts = {part: self.corpus / f"{part}.spacy" for part in ("train", "dev", OUT_OF_SCOPE_PART)}

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create and lock the folder. A new folder is removed again if nothing is written in it."""
        if self.path.is_file():
            raise HanError(f"{self.path} is a file. Give a folder to train in.")
        check_writable(self.path)
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            refusal = f"Another training is using {self.path}. Wait, or choose another folder."
            with locked(self.path / "run", refusal), holding_claims():
                yield
        finally:
            if is_new:
                with suppress(OSError):
                    self.path.rmdir()

    def claim(self) -> None:
        """Claim a new run's outputs, before its data is read.

        An earlier model is precious, since it may have come from rows that are gone.
        """
        resuming = "`resume=True` would continue" if self.checkpoint.exists() else "has no checkpoint to continue"
        self.outputs.claim(self.best, folder=True, precious=f"is from an earlier run, which {resuming}")
        for path in self.config, self.checkpoint, self.metrics, self.plan, self.trial:
            self.outputs.claim(path)

    def prepare(self, request: Request, corpus: Corpus, split: Split, plan: Plan) -> None:
        """Write all that the run needs before its first step: DocBins, vectors, plan and config.

        An earlier run stays whole until this call, when the data is known to be good.
        """
        recipe = request.recipe
        has_more_text = request.more_text is not None and not recipe.is_pretrained
        trains_vectors = request.vectors is None and (recipe.needs_vectors or has_more_text)
        lists: dict[str, object] = {}
        if request.descriptions:
            lists["descriptions"] = [
                {"label": [name], "description": text} for name, text in request.descriptions.items()
            ]
        if request.unlabelled and plan.source == "labels" and not plan.continues:
            lists["unlabelled"] = request.unlabelled
        paths = {name: self.corpus / f"{name}.json" for name in lists}
        if recipe.base:
            paths["base"] = self.base
        if trains_vectors or isinstance(request.vectors, WordVectors):
            paths["vectors"] = self.vectors
        self.outputs.protect(corpus.paths)
        for path in *self.parts.values(), *paths.values():
            self.outputs.claim(path, folder=path.suffix != ".json")
        if plan.source == "names":
            self.outputs.claim(self.guesses)

        # First, so that a resumed run cannot mix two corpora.
        for path in self.checkpoint, self.metrics, self.trial:
            self.outputs.remove(path)
        self.outputs.remove_if_ours(self.guesses)
        write_docbins(corpus, split, recipe.nlp, self.parts, self.outputs, recipe.seed)
        for name, values in lists.items():
            self.outputs.write_json(paths[name], values)
        if recipe.base:  # A copy, since it may be this folder's own best model.
            with self.outputs.writing(self.base, folder=True) as draft:
                recipe.base.to_disk(draft)
        vectors = self._train_vectors(request) if trains_vectors else request.vectors
        if isinstance(vectors, WordVectors):
            save_vectors(recipe.lang, vectors, self.vectors, self.outputs)
        else:
            paths.pop("vectors", None)
        paths["train"] = self.parts["train"]
        # spaCy needs a dev corpus, so with no dev set the config names the training rows.
        paths["dev"] = self.parts["dev" if plan.validation == "dev" else "train"]
        names = {name: str(path.resolve()) for name, path in paths.items()}
        config = make_config(
            recipe, plan, corpus, split, names | ({"vectors": vectors} if isinstance(vectors, str) else {})
        )
        self.outputs.write_text(self.plan, plan.model_dump_json(indent=2))
        self.outputs.write_text(self.config, f"{_FIRST_LINE}\n{config.to_str(interpolate=False)}\n\n{_LAST_LINE}\n")

    def _train_vectors(self, request: Request) -> WordVectors | None:
        recipe = request.recipe
        docs = chain(sample_docbins(recipe.nlp, self.parts["train"]), request.more_text or ())
        width = request.vector_width or recipe.settings.word2vec_width() or 0
        vectors = train_vectors(
            docs, recipe.lang, recipe.settings.token_type, self.vectors, width=width, seed=recipe.seed
        )
        # A table of characters has no use for longer words.
        return vectors if recipe.lang != "zh" or 1 in map(len, vectors.words) else None

    def load(self) -> tuple[Plan, Config]:
        """Return the run's plan and config, with the config's paths pointed at this folder.

        The folder may have been moved or copied, and another run may stand at its old place.
        """
        with naming_damage(self.config, _CURE):
            text = self.config.read_text("utf-8")
            if text.startswith(_FIRST_LINE) and _LAST_LINE not in text:
                raise HanError(f"{self.config} is cut short or damaged. {_CURE}")
            config = spacy.util.load_config(self.config, interpolate=False)
        with naming_damage(self.plan, _CURE):
            has_plan = self.plan.exists()
            stored = json.loads(self.plan.read_bytes()) if has_plan else migrations.plan_of_run(self.path, config)
        paths = config["paths"]
        # The training rows are in corpus/train.spacy, so this is where the folder was when the config was written.
        old = Path(paths["train"]).parent.parent
        for name in "train", "dev", "vectors", "base", "descriptions", "unlabelled":
            if paths.get(name) and Path(paths[name]).is_relative_to(old):
                paths[name] = str(self.path.resolve() / Path(paths[name]).relative_to(old))
        return Plan(**migrations.upgrade_plan(stored)), config

    def save_trial(self, trial: Trial) -> None:
        prediction, targets, groups, _, weights, emphasis = trial.held_out
        arrays = {**prediction._asdict(), "targets": targets, "groups": groups, "weights": weights}
        arrays |= {"emphasis": emphasis, "mix": trial.mix, "label_shares": trial.label_shares}
        with self.outputs.writing(self.trial) as draft:
            safetensors.numpy.save_file(
                {key: np.array(array) for key, array in arrays.items() if array is not None}, draft
            )

    def load_trial(self, plan: Plan) -> Trial | None:
        if not plan.tests_later_rows:
            return None
        with naming_damage(self.trial, _CURE):
            arrays = migrations.upgrade_trial(safetensors.numpy.load(self.trial.read_bytes()), Gap.ALL)
        held_out = HeldOut(
            Prediction(arrays["logits"], arrays["familiarity"], arrays.get("gaps")),
            arrays["targets"],
            arrays["groups"],
            weights=arrays.get("weights"),
            emphasis=arrays.get("emphasis"),
        )
        return Trial(held_out, arrays.get("mix"), arrays.get("label_shares"))

    def load_metrics(self) -> Metrics:
        with naming_damage(self.metrics, _CURE):
            return migrations.upgrade_metrics(srsly.read_json(self.metrics))

    def out_of_scope_docs(self, nlp: Language) -> list[LabelledDoc]:
        path = self.parts[OUT_OF_SCOPE_PART]
        return list(DocBinCorpus(path).inputs(nlp, None)) if path.exists() else []

    def save_best(self, nlp: Language) -> None:
        with replacing(self.best, folder=True) as draft:
            forget_corpus(nlp).to_disk(draft)
            add_readme(draft, nlp.meta)

    def finish(self, nlp: Language, performance: dict[str, Any]) -> Language:
        """Write the figures into the best model's meta, and return it. `nlp` is that model, loaded to be measured."""
        nlp.meta["performance"] = performance
        write_json(self.best / "meta.json", srsly.read_json(self.best / "meta.json") | {"performance": performance})
        if not self.temporary:
            log.info(f"\nThe model is in {self.best}")
            log.info(f"Next, label new rows: spacy han predict {shlex.quote(str(self.best))} ROWS.csv predicted.csv")
        # If measuring made Docs, their words would go wherever the user saves it.
        return load_pipeline(self.best) if len(nlp.vocab) else nlp
