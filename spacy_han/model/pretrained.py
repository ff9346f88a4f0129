"""Pretrained encoders from the Hugging Face hub or a folder. None of their code is ever run."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..errors import HanError

_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max", "lasttoken": "lasttoken"}


class Usage(NamedTuple):
    """How an encoder's makers say to use it, in the files that sentence-transformers reads."""

    prompt: str
    pooling: str
    """One of "cls", "mean", "max" or "lasttoken"."""
    pools_prompt: bool
    lower_case: bool
    window: int


class Encoder(NamedTuple):
    model: Any
    config: str
    """JSON, from which `build_transformer` makes the model again."""
    tokenizer: str
    """JSON, for `tokenizers.Tokenizer.from_str`."""
    longest: int
    """The most word pieces that it can read at once."""
    usage: Usage


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        with _quiet():
            yield
    except (OSError, ValueError) as error:
        raise HanError(
            f"Cannot load the encoder '{name}'. Check its name and your connection to huggingface.co, or download "
            f"it elsewhere and give its folder. ({str(error).splitlines()[0]})"
        ) from error


def check_available(name: str) -> None:
    from transformers import AutoConfig

    with _loading(name):
        AutoConfig.from_pretrained(name, trust_remote_code=False)


def download(name: str) -> Encoder:
    from transformers import AutoModel, AutoTokenizer

    with _loading(name):
        tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = AutoModel.from_pretrained(name, trust_remote_code=False).float()
        longest = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512))
        usage = _read_usage(name, longest)
    model.config.name_or_path = ""  # It can be a folder on the trainer's machine.
    config = model.config.to_json_string(use_diff=False)
    return Encoder(model, config, tokenizer.backend_tokenizer.to_str(), longest, usage)


def _read_usage(name: str, longest: int) -> Usage:
    modules = _read_json(name, "modules.json")
    folder = next((module["path"] for module in modules if module["type"].endswith("Pooling")), None)
    pooling = _read_json(name, f"{folder}/config.json") if folder else {}
    switched_on = (mode for key, mode in _POOLINGS.items() if pooling.get(f"pooling_mode_{key}"))
    mode = pooling.get("pooling_mode") or next(switched_on, "mean")
    model, general = (
        _read_json(name, "sentence_bert_config.json"),
        _read_json(name, "config_sentence_transformers.json"),
    )
    prompts = {key.lower(): text for key, text in (general.get("prompts") or {}).items()}
    # The E5 models give their prompt only in their README.
    e5 = "query: " if re.search(r"(^|[-_])e5([-_]|$)", Path(name).name.lower()) else ""
    return Usage(
        prompts.get(str(general.get("default_prompt_name")).lower()) or prompts.get("classification") or e5,
        mode if mode in _POOLINGS.values() else "mean",
        pooling.get("include_prompt", True),
        model.get("do_lower_case", False),
        min(longest, model.get("max_seq_length") or longest),
    )


def _read_json(name: str, file: str) -> Any:
    """Empty if the encoder has no such file."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        path = Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))
        return json.loads(path.read_text("utf-8"))
    except (FileNotFoundError, EntryNotFoundError):
        return {}


def takes_weighted_mask(model: Any) -> bool:
    """Whether the model accepts a mask that is added to its attention scores. BERT and most of its kin do."""
    ids = torch.tensor([[5, 6, 7]])
    try:
        with torch.no_grad():
            plain = model.eval()(input_ids=ids).last_hidden_state
            weighted = model(input_ids=ids, attention_mask=torch.zeros(1, 1, 3, 3)).last_hidden_state
    except (RuntimeError, ValueError):
        return False
    return torch.allclose(plain, weighted, atol=1e-3)


def build_transformer(config: str) -> Any:
    """With no trained weights. Only architectures that transformers itself defines can be built."""
    from transformers import AutoConfig, AutoModel

    return AutoModel.from_config(AutoConfig.for_model(**json.loads(config)), trust_remote_code=False).float()


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers prints a bar and a table of unused weights at every load."""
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
