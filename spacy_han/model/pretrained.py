"""Pretrained encoders from the Hugging Face hub or a folder. None of their code is ever run."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError

from ..errors import HanError, warn
from ..nn.sentence_encoder import weighted_mask

_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max", "lasttoken": "lasttoken"}
E5 = "intfloat/e5-small-v2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CHINESE = "google-bert/bert-base-chinese"
# The default encoders are pinned to the revisions that were measured, since their makers can change them at any time.
_REVISIONS = {
    E5: "ffb93f3bd4047442299a41ebb6fa998a38507c52",
    MINILM: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    CHINESE: "8f23c25b06e129b6c986331a13d8d025a92cf0ea",
    MULTILINGUAL: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
_ANOTHER = "Choose an encoder of BERT's kind that has a fast tokenizer."


class Usage(NamedTuple):
    """The way to use an encoder, as its makers give it in the files that sentence-transformers reads."""

    prompt: str
    pooling: str
    """The pooling mode: "cls", "mean", "max" or "lasttoken"."""
    pools_prompt: bool
    lower_case: bool
    window: int


# The default encoders' usage, by a digest of some weights, since a copy that transformers saved or cached lacks the
# files of sentence-transformers.
_KNOWN_USAGE = {
    "294afb4aad17cee6": Usage("query: ", "mean", True, False, 512),
    "fa945694e40fe073": Usage("", "mean", True, False, 256),
    "2f8fc0be123a82bc": Usage("", "mean", True, False, 128),
}


class Encoder(NamedTuple):
    model: Any
    config: str
    """The model's config as JSON, from which `build_transformer` makes the model again."""
    tokenizer: str
    """The tokenizer as JSON, for `tokenizers.Tokenizer.from_str`."""
    longest: int
    """The most word pieces that the encoder can read at once."""
    usage: Usage


def default_encoders(lang: str) -> list[str]:
    """Return the best frozen encoders for a language. The first is also the best to fine-tune."""
    # E5 is better at sentiment and MiniLM at intents. Together they are as good as the better one.
    return {"en": [E5, MINILM], "zh": [CHINESE]}.get(lang, [MULTILINGUAL])


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Quieten transformers, and turn its failures to load an encoder into errors that say what to do."""
    try:
        with _quiet():
            yield
    except HanError:
        raise
    except (ImportError, RuntimeError, TypeError) as error:  # A tokenizer's own library, or weights of other shapes.
        raise HanError(f"The encoder '{name}' cannot be used. {_ANOTHER} ({_first_line(error)})") from error
    except (OSError, ValueError, SafetensorError) as error:
        raise HanError(
            f"Cannot load the encoder '{name}'. Check its name and your connection to huggingface.co, or download "
            f"it elsewhere and give its folder. ({_first_line(error)})"
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def check_available(name: str) -> None:
    from transformers import AutoConfig

    with _loading(name):
        if Path(name).is_dir() and not Path(name, "config.json").exists():  # transformers may guess from the name.
            raise FileNotFoundError("The folder has no config.json.")
        config = AutoConfig.from_pretrained(name, trust_remote_code=False, revision=_REVISIONS.get(name))
    if config.is_encoder_decoder or config.model_type == "dpr":
        raise HanError(f"'{name}' is a {config.model_type} model, which is no plain encoder. {_ANOTHER}")


def download(name: str) -> Encoder:
    from transformers import AutoModel, AutoTokenizer

    check_available(name)
    settings: dict[str, Any] = {"trust_remote_code": False, "revision": _REVISIONS.get(name)}
    with _loading(name):
        tokenizer: Any = AutoTokenizer.from_pretrained(name, **settings)
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise HanError(f"'{name}' has a {type(tokenizer).__name__}, which a model file cannot hold. {_ANOTHER}")
        # With no files to read, transformers makes a tokenizer of the special tokens alone.
        if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
            raise HanError(f"'{name}' has no tokenizer files, so every word would be unknown. Save its tokenizer too.")
        model, report = AutoModel.from_pretrained(name, output_loading_info=True, **settings)
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
            raise HanError(
                f"The checkpoint of '{name}' lacks {len(missing)} of its weights, such as {missing[0]}, "
                "which would be random. Download or save it again."
            )
        longest = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512))
        usage = _find_usage(name, model, longest)
    model.config.name_or_path = ""  # It can be a folder on the trainer's machine.
    config = model.config.to_json_string(use_diff=False)
    return Encoder(model.float(), config, tokenizer.backend_tokenizer.to_str(), longest, usage)


def _find_usage(name: str, model: Any, longest: int) -> Usage:
    """Return an encoder's usage. A default encoder is known by its weights, even as a copy in a folder."""
    weights = model.get_input_embeddings().weight[1000:1004].detach().half().cpu().numpy()
    known = _KNOWN_USAGE.get(blake2b(weights.tobytes(), digest_size=8).hexdigest())
    if known and (name in _REVISIONS or Path(name).is_dir() and not Path(name, "modules.json").exists()):
        return known
    if name == CHINESE:  # It has no sentence-transformers files. Not asking for them lets it load offline.
        return Usage("", "mean", True, False, longest)
    return _read_usage(name, longest, known.prompt if known else _prompt_by_name(name))


def _prompt_by_name(name: str) -> str:
    """Return the prompt that an encoder's name implies. The E5 models give theirs only in their README."""
    folders = Path(name).resolve().parts if Path(name).is_dir() else Path(name).parts
    # In the hub's cache, the folder that has the model's name is two levels higher up.
    model_name = folders[-3] if folders[-2:-1] == ("snapshots",) else folders[-1]
    saved_from = Path(_read_json(name, "config.json").get("_name_or_path") or "").name
    return "query: " if re.search(r"(^|[-_ ])e5([-_ ]|$)", f"{model_name} {saved_from}".lower()) else ""


def _read_usage(name: str, longest: int, usual_prompt: str) -> Usage:
    modules = _read_json(name, "modules.json")
    folder = next((module["path"] for module in modules if module["type"].endswith("Pooling")), None)
    pooling = _read_json(name, f"{folder}/config.json") if folder else {}
    # A config names its pooling as {"pooling_mode": "mean"}, or by flags: {"pooling_mode_mean_tokens": true}.
    switched_on = (key[len("pooling_mode_") :] for key, on in pooling.items() if key.startswith("pooling_mode_") and on)
    named = pooling.get("pooling_mode") or [_POOLINGS.get(key, key) for key in switched_on] or "mean"
    modes = [named] if isinstance(named, str) else named
    mode = next((supported for supported in _POOLINGS.values() if supported in modes), "mean")
    if modes != [mode]:
        warn(f"'{name}' pools by {' and '.join(modes)}, which spacy-han does not have. It uses {mode} pooling.")
    model = _read_json(name, "sentence_bert_config.json")
    general = _read_json(name, "config_sentence_transformers.json")
    prompts = {key.lower(): text for key, text in (general.get("prompts") or {}).items()}
    return Usage(
        prompts.get(str(general.get("default_prompt_name")).lower()) or prompts.get("classification") or usual_prompt,
        mode,
        pooling.get("include_prompt", True),
        model.get("do_lower_case", False),
        min(longest, model.get("max_seq_length") or longest),
    )


def _read_json(name: str, file: str) -> Any:
    """Return the contents of an encoder's JSON file, or an empty dict if it has no such file."""
    path = Path(name, file) if Path(name).is_dir() else _fetch(name, file)
    return json.loads(path.read_text("utf-8")) if path and path.exists() else {}


def _fetch(name: str, file: str) -> Path | None:
    """Download an encoder's file and return its path, or None if the encoder has no such file.

    Offline, a file that is not cached may still exist. So a server's answer that it does not is remembered.
    """
    from huggingface_hub import cached_assets_path, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return Path(hf_hub_download(name, file))
    except EntryNotFoundError as error:
        if try_to_load_from_cache(name, file):  # The hub's own note that there is none.
            return None
        absent = cached_assets_path("spacy-han", name, "absent") / file.replace("/", "--")
        if any(
            getattr(getattr(failure, "response", None), "status_code", 0) == 404 for failure in (error, error.__cause__)
        ):
            absent.touch()
        if absent.exists():
            return None
        raise HanError(
            f"{file} of '{name}' is not cached and cannot be fetched, so it is unknown how to use the encoder. "
            "Connect once, or download all its files elsewhere and give their folder."
        ) from error


@torch.no_grad()
def takes_weighted_mask(model: Any, window: int) -> bool:
    """Return whether adding a mask to the attention scores changes nothing else, as in most models like BERT."""
    # Any text will do, so the ids 5, 6 and 7 repeat until they nearly fill the window.
    ids = torch.arange(max(3, window - 2))[None] % 3 + 5
    try:
        with _quiet():
            unmasked = model.eval()(input_ids=ids).last_hidden_state
            mask = weighted_mask(model.config, torch.ones(ids.shape))
            return torch.allclose(unmasked, model(input_ids=ids, attention_mask=mask).last_hidden_state, atol=1e-3)
    except (RuntimeError, ValueError, TypeError, IndexError, AttributeError, AssertionError):
        return False


def build_transformer(config: str) -> Any:
    """Build an untrained model from its JSON config. Only architectures that transformers defines can be built."""
    from transformers import AutoConfig, AutoModel

    return AutoModel.from_config(AutoConfig.for_model(**json.loads(config)), trust_remote_code=False).float()


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the progress bar and the table of unused weights that transformers prints at every load."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
