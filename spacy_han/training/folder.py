"""The folder that a training run works in."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import spacy
from spacy.language import Language
from spacy.tokens import Doc
from thinc.api import Config

from .._util.files import locked, remove, replacing, write_json, write_text
from ..errors import HanError, log
from ..labels.rules import Rules
from ..pipeline.reader import Corpus
from .convert import OUTSIDE
from .packaging import add_readme
from .recipes import corpus_callback

# A config that is cut short can still parse, and would then train with default settings.
_FIRST_LINE, _LAST_LINE = "# From spacy-han. Keep the last line.", "# End of the config."


Validation = Literal["dev", "cross-validation"] | None
"""Where a run's held-out rows come from."""


class RunFolder:
    def __init__(self, path: Path, *, temporary: bool = False) -> None:
        """A temporary run cannot be resumed, so it writes no checkpoints."""
        self.path, self.temporary = path, temporary
        self.config, self.vectors, self.best = path / "config.cfg", path / "vectors", path / "model-best"
        self.checkpoint, self.metrics = path / "checkpoint.safetensors", path / "dev-metrics.json"
        self.corpus, self.guesses = path / "corpus", path / "guesses.json"
        self.teacher, self.old_answers = self.corpus / "teacher.txt", self.corpus / "teacher"
        self.train, self.dev = self.corpus / "train.spacy", self.corpus / "dev.spacy"
        self.outside, self.unlabelled = self.corpus / f"{OUTSIDE}.spacy", self.corpus / "unlabelled.json"
        self.rehearsal, self._rules = self.corpus / "rehearsal.json", self.corpus / "rules.json"
        self._marker = self.corpus / "text-columns.json"  # It also shows that training made the corpus beside it.

    @contextmanager
    def lock(self) -> Iterator[None]:
        """A folder that this creates goes again if nothing is written in it."""
        if self.path.is_file():
            raise HanError(f"{self.path} is a file. Give a folder to train in.")
        new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with locked(self.checkpoint, f"Another training is using {self.path}. Wait, or choose another folder."):
                yield
        finally:
            if new:
                with suppress(OSError):
                    self.path.rmdir()

    def resumes(self, *, force: bool, resume: bool) -> bool:
        """Whether to continue from the checkpoint. If not, checks that a new run would replace nothing unasked."""
        if resume and force:
            raise HanError("`resume=True` continues a run and `force=True` starts it again. Give only one.")
        if resume and self.checkpoint.exists():
            return True
        if self.best.exists() and not force:
            cure = "Choose another folder, or train again with `force=True` to replace it."
            if self.checkpoint.exists():
                raise HanError(f"{self.best} already exists. {cure} `resume=True` continues an interrupted run.")
            raise HanError(f"{self.best} is from an earlier run, and there is no checkpoint to continue from. {cure}")
        in_the_way = [path for path in (self.config, *self.corpus.glob("*.spacy")) if path.exists()]
        if in_the_way and not force and not self._marker.exists():
            raise HanError(
                f"Training did not write {in_the_way[0]}, and would replace it. Use another folder, or `force=True`."
            )
        return False

    def start_over(self, text_columns: Sequence[str], rules: Rules) -> None:
        """Delete the old checkpoint before writing a new corpus, so that a resumed run cannot mix the two."""
        for path in self.checkpoint, self.metrics, self.guesses, self.outside, self.unlabelled, self.rehearsal:
            remove(path)
        write_json(self._marker, text_columns)
        write_json(self._rules, rules._asdict())

    def rules(self) -> Rules:
        return Rules(**json.loads(self._rules.read_text("utf-8"))) if self._rules.exists() else Rules()

    def outside_docs(self, nlp: Language) -> list[tuple[Doc, dict[str, float]]]:
        return list(Corpus(self.outside).inputs(nlp, None)) if self.outside.exists() else []

    def text_columns(self) -> list[str]:
        return json.loads(self._marker.read_text("utf-8"))

    def validation(self, config: Config) -> Validation:
        if self.dev.exists():
            return "dev"
        can_fold = corpus_callback(config).get("folds", 0) > 1 and not config["paths"].get("base")
        return "cross-validation" if can_fold and not self.has_only_guesses(config) else None

    def has_only_guesses(self, config: Config) -> bool:
        """Whether the corpus was labelled from the labels' names."""
        return bool(config["paths"].get("guessed"))

    def save_config(self, config: Config) -> None:
        config["paths"]["train"] = str(self.train.resolve())
        config["paths"]["dev"] = str((self.dev if self.validation(config) == "dev" else self.train).resolve())
        write_text(self.config, f"{_FIRST_LINE}\n{config.to_str(interpolate=False)}\n\n{_LAST_LINE}\n")

    def load_config(self) -> Config:
        """The folder may have been moved or copied, and another run may stand at its old place."""
        if (text := self.config.read_text("utf-8")).startswith(_FIRST_LINE) and _LAST_LINE not in text:
            raise HanError(f"{self.config} is cut short or damaged. Train again with `force=True`.")
        config = spacy.util.load_config(self.config, interpolate=False)
        paths = config["paths"]
        old = Path(paths["train"]).parent.parent
        for name in "train", "dev", "vectors", "base", "descriptions", "unlabelled":
            if paths.get(name) and Path(paths[name]).is_relative_to(old):
                paths[name] = str(self.path.resolve() / Path(paths[name]).relative_to(old))
        return config

    def save_best(self, nlp: Language, strings: list[str] | None) -> None:
        """`strings`, if given, replace the vocabulary's own."""
        with replacing(self.best, folder=True) as draft:
            nlp.to_disk(draft)
            add_readme(draft, nlp.meta)
            if strings is not None:
                write_json(draft / "vocab" / "strings.json", strings, indent=None)

    def hand_over(self, nlp: Language, performance: dict[str, Any]) -> Language:
        """The loaded best model, with its figures in its meta, and no path to a folder that is about to go."""
        nlp.meta["performance"] = performance
        meta = json.loads((self.best / "meta.json").read_text("utf-8"))
        write_json(self.best / "meta.json", meta | {"performance": performance})
        if self.temporary:
            paths, own = nlp.config["paths"], str(self.path.resolve())
            paths.update({name: None for name, path in paths.items() if str(path).startswith(own)})
        else:
            log.info(f"The model is in {self.best}")
        return nlp

    def save_base(self, nlp: Language) -> str:
        """A copy of the model to continue from, which may be this folder's own best one. Returns its path."""
        with replacing(self.corpus / "base-model", folder=True) as draft:
            nlp.to_disk(draft)
        return str((self.corpus / "base-model").resolve())

    def save_descriptions(self, descriptions: dict[str, str]) -> str:
        path = self.corpus / "label-descriptions.json"
        write_json(path, [{"label": [label], "description": text} for label, text in descriptions.items()])
        return str(path.resolve())
