"""Pretrained encoders from the Hugging Face hub or a folder. None of their code is ever run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from .errors import HanError


class Encoder(NamedTuple):
    model: Any
    config: str
    """JSON, from which `build_transformer` makes the model again."""
    tokenizer: str
    """JSON, for `tokenizers.Tokenizer.from_str`."""
    longest: int
    """The most word pieces that it can read at once."""


def download(name: str) -> Encoder:
    from transformers import AutoModel, AutoTokenizer

    try:
        with _quiet():
            tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            model = AutoModel.from_pretrained(name, trust_remote_code=False).float()
    except (OSError, ValueError) as error:
        raise HanError(
            f"Cannot load the encoder '{name}'. Check its name and your connection to huggingface.co, or download "
            f"it elsewhere and give its folder. ({str(error).splitlines()[0]})"
        ) from error
    longest = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512))
    return Encoder(model, model.config.to_json_string(use_diff=False), tokenizer.backend_tokenizer.to_str(), longest)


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
