"""Upgrades of what earlier releases stored, applied as it is loaded. No other module knows of old formats.

Each function takes and returns plain values, so that every part of the package can import this module.
"""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from sqlite3 import Connection

Values = dict[str, Any]


# A classifier's file, and its tokenizer's


def upgrade_model(version: int, facts: Values) -> Values:
    if version < 2:
        facts = _upgrade_first_model(facts)
    if version < 3:  # These were the sizes unless the config gave others.
        sizes = {"word_hidden": 50, "sentence_hidden": 50, "cell": "gru", "hidden": 128, "layers": 2}
        switches = facts["switches"] | sizes | {"text_rules": 1}
        facts = facts | {"switches": switches, "columns": list(map(_upgrade_column, facts.get("columns", ())))}
    return facts


def _upgrade_column(column: Values) -> Values:
    """Mark an old column as reading 1% as 1, since its model learned with 15% read as 15.

    "reading" lists the fields of a `ColumnReader`, of which the third is `percent`.
    """
    return column | {"reading": [*column["reading"], 1.0]}


def _upgrade_first_model(facts: Values) -> Values:
    # These switches were off unless the config said otherwise.
    facts = facts | {"switches": {"own_tokens": False, "skip_whitespace": False, "fold_unicode": False}}
    if "encoder" in facts:
        facts.setdefault("prompt", "")
    if "reading" in facts:
        flags = facts.pop("reading")
        facts["schema"] = None if flags is None else _schema_of_flags(flags)
    return facts


def upgrade_tokenizer(stored: Values) -> Values:
    return {"split_emoji": False} | stored


def schema_of_model(facts: Values, meta: Values, labels: Sequence[str]) -> Values | None:
    """Return how a model's data was read. Before 0.3, the flags for that were in the pipeline's meta."""
    if "schema" in facts:
        return facts["schema"]
    schema = _schema_of_flags({"text_column": meta.get("text_columns")} | meta.get("reading", {}))
    is_from_first_release = "reading" not in meta and not facts.keys() & {"familiarity", "ngram_units"}
    if is_from_first_release and all(map(str.isdigit, labels)):  # That release ignored a file's class names.
        schema["label_names"] = {label: label for label in labels}
    return schema


def _schema_of_flags(flags: Values) -> Values:
    def names(columns: Sequence[str] | None) -> list[str]:
        return [f"column {name}" if flags.get("no_header") and name.isdigit() else name for name in columns or ()]

    others = {name: value for name, value in flags.items() if name not in ("text_column", "label_column")}
    return {"text": names(flags.get("text_column")), "labels": names(flags.get("label_column")), **others}


# Docs


def upgrade_docbin(first_flags: Values) -> None:
    """Replace the old reading flags of a DocBin's first document with a schema, in place."""
    if "reading" in first_flags:
        first_flags["schema"] = _schema_of_flags(first_flags.pop("reading"))


def upgrade_attention(record: Values) -> Values:
    """Add the sentence rule's version to a record of format 2 or older, which knew only the first rule."""
    return record if record["format"] > 2 else record | {"rule": (*record["rule"], 1)}


def upgrade_decision(record: Values, cats: Mapping[str, float]) -> Values:
    """Add the decision to a record of format 1, which has the chosen labels' scores in place of their names.

    "chosen" is one score if the labels are exclusive, several if they are not, and None if nothing was decided.
    """
    if record["format"] > 1:
        return record
    chosen = record.get("chosen")
    if isinstance(chosen, float):
        return record | {"decision": next((label for label, score in cats.items() if score == chosen), None)}
    return record | {"decision": None if chosen is None else [label for label in cats if cats[label] in chosen]}


# An exported file


def upgrade_graph(metadata: Values, run: Callable[[list[str]], Values]) -> Values:
    if metadata["format"] < 2:
        metadata = _describe_first_graph(run) | metadata
    if metadata["format"] < 3:  # These formats did not list each column's known values.
        columns = [{"name": name, "reading": list(reading.values())} for name, reading in metadata["columns"].items()]
        metadata = metadata | {"column_encodings": list(map(_upgrade_column, columns))}
    return metadata


def _describe_first_graph(run: Callable[[list[str]], Values]) -> Values:
    """Infer the metadata of a format 1 graph, which stores none, from its outputs for two sample texts."""
    outputs = run(["a", "Some words. 一些字。"])
    is_multi_label = bool(abs(outputs["scores"].sum(1) - 1).max() > 1e-5)
    unknown = dict.fromkeys(["abstention", "trained", "schema"])
    rule = {"multi_label": is_multi_label, "label_threshold": 0.5}
    return unknown | {"labels": outputs["labels"].tolist(), "rule": rule, "columns": {}, "seen_texts": []}


# A run's folder


def plan_of_run(folder: Path, config: Values) -> Values:
    """Infer the plan of a run from before 0.4, which stored none, from its config and from which files it has.

    The path "base" marks a run that continues a model, and "guessed" one that starts from the labels' names.
    "is_brief" is what `upgrade_plan` reads as `saves_last_step_only`.
    """
    corpus = folder / "corpus"
    paths = config["paths"]
    callback = config["initialize"]["before_init"] or {}
    continues = bool(paths.get("base"))
    has_dev = (corpus / "dev.spacy").exists()
    folds = callback.get("folds", 0)
    can_fold = folds > 1 and not continues and not paths.get("guessed")
    return {
        "source": "names" if paths.get("guessed") else "labels",
        "validation": "dev" if has_dev else "cross-validation" if can_fold else None,
        "continues": continues,
        "folds": folds,
        "is_brief": not has_dev and (can_fold or continues or bool(paths.get("guessed"))),
        "rules": _read_json(corpus / "rules.json") or {},
        "rehearsal": _read_json(corpus / "rehearsal.json"),
    }


def upgrade_plan(plan: Values) -> Values:
    """Upgrade a plan from before 0.5, which listed its trials, including one on shuffled rows."""
    if "saves_last_step_only" in plan:
        return plan
    return plan | {"tests_later_rows": "later" in plan.get("trials", ()), "saves_last_step_only": plan["is_brief"]}


def upgrade_trial(arrays: Values, no_columns: int) -> Values:
    """Add the gaps to a trial from before 0.5, in which a familiarity of NaN marked a row with no columns.

    Such a row gets the gap `no_columns`, which is the value of `Gap.ALL`. Other rows get 0, which is `Gap.NONE`.
    """
    if "gaps" in arrays or not np.isnan(arrays["familiarity"]).any():
        return arrays
    gaps = np.isnan(arrays["familiarity"]).any(1) * no_columns
    return arrays | {"familiarity": np.nan_to_num(arrays["familiarity"]), "gaps": gaps}


def upgrade_metrics(metrics: Values) -> Values:
    return {"confused_pairs": [], "never_predicted": [], "metric": None} | metrics


def was_asking_a_teacher(folder: Path) -> bool:
    return (folder / "corpus" / "teacher").exists() or (folder / "corpus" / "teacher.txt").exists()


def answer_files(folder: Path) -> list[Path]:
    """Return the JSON files in which 0.2 kept a teacher's answers. They do not name their teacher."""
    return sorted((folder / "corpus" / "teacher").glob("*.json"))


def answers_in(file: Path) -> list[tuple[str, Values, float]]:
    """Return each text in one of the `answer_files`, its scores, and the seconds that they took."""
    batch = _read_json(file)
    return [(row["text"], row["cats"], batch["seconds"] / len(batch["rows"])) for row in batch["rows"]]


def upgrade_answers(version: int, database: "Connection") -> None:
    """Upgrade a format 2 store of answers: mark its teachers as unclaimed, and erase quoted unusable replies.

    In that format, a pipeline's digest depended on our classes and formats, so it may no longer match.
    """
    if version == 2:
        database.executescript(
            """
            insert or ignore into unclaimed select distinct teacher from answers;
            update answers set answer = '"a reply that is no label"' where answer like '"a reply that is no label%';
            vacuum
            """
        )


def _read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8")) if path.exists() else None


# Pickles


def upgrade_estimator(state: Values) -> Values:
    added = dict.fromkeys(["precision", "metric", "level_separator", "out_of_scope", "feature_column"])
    fitted = {"_takes_lists": False, "_columns": None} if "nlp_" in state else {}
    return added | fitted | state


def upgrade_settings(state: Values) -> Values:
    """Upgrade settings pickled by 0.1, which had a field for each branch, and the embedding beside the network."""
    if "network" not in state:
        return state
    network, embed, ngrams = (state.pop(name) for name in ("network", "embed", "ngrams"))
    network = network.model_copy(update={"embed": embed} if embed else {})
    return state | {"branches": (network, ngrams) if ngrams else (network,)}


# A pickle names each class by its module. These are the modules of earlier releases, and where their classes are now.
_MOVED_MODULES = {
    "architectures": ["pipeline.architectures"],
    "branches": ["model.branches"],
    "branches.encoder": ["model.branches.encoder"],
    "branches.network": ["model.branches.network"],
    "branches.ngrams": ["model.branches.ngrams"],
    "bridge": ["pipeline"],
    "bridge.model": ["pipeline.thinc_model"],
    "bridge.pipes": ["pipeline.components"],
    "bridge.shim": ["pipeline.shim"],
    "classifier": ["model.classifier"],
    "corpus": ["text"],
    "corpus.japanese": ["text.japanese"],
    "corpus.tokenizer": ["text.tokenizer"],
    "embeddings": ["model.embeddings"],
    "embeddings.characters": ["model.embeddings.characters"],
    "embeddings.tok2vec": ["model.embeddings.tok2vec"],
    "embeddings.transformer": ["model.embeddings.transformer"],
    "embeddings.words": ["model.embeddings.words"],
    "explanation.api": ["explanation.explanations"],
    "explanation.results": ["explanation.explanations"],
    "notes": ["text.feature_cache"],
    "sentencizer": ["pipeline.sentencizer"],
    "settings": [
        "model.classifier",
        "model.branches.network",
        "model.branches.ngrams",
        "model.embeddings.characters",
        "model.embeddings.transformer",
        "model.embeddings.words",
    ],
    "training.scorer": ["pipeline.cats_scorer"],
}
_RENAMED_CLASSES = {"Notes": "FeatureCache", "Settings": "ClassifierSettings"}


class _MovedModules(MetaPathFinder, Loader):
    """An import hook that serves the modules of earlier releases, so that their pickles still load."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        is_moved = package == __package__ and rest in _MOVED_MODULES
        return ModuleSpec(name, self, is_package=True) if is_moved else None

    def exec_module(self, module: ModuleType) -> None:
        names: Values = {}
        for place in _MOVED_MODULES[module.__name__.partition(".")[2]]:
            names |= vars(import_module(f".{place}", __package__))
        names |= {old: names[new] for old, new in _RENAMED_CLASSES.items() if new in names}
        vars(module).update({name: value for name, value in names.items() if not name.startswith("__")})


def find_moved_modules() -> None:
    sys.meta_path.append(_MovedModules())
