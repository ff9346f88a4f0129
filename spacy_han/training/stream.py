"""The training batches of one rank, which a resumed run can enter at any step."""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import torch
from spacy.language import Language
from spacy.training import Example

from ..errors import HanError
from ..pipeline.reader import Corpus, make_example
from ..pipeline.schedule import Batcher
from ..text.tokenizer import tokenizer_name
from .ranks import Ranks


def stream_batches(
    nlp: Language, corpus: Any, batcher: Any, seed: int, ranks: Ranks, skip: int
) -> Iterator[tuple[int, list[Example]]]:
    """Endless, so that ranks with fewer documents stay in step. Each batch depends only on the seed."""
    ours = isinstance(corpus, Corpus)
    # Ranks read their own shards if there are enough. Otherwise each takes its part of every batch.
    own_files = corpus.files[ranks.rank :: ranks.world] if ours and len(corpus.files) >= ranks.world else None
    if own_files and isinstance(batcher, Batcher):
        batcher = replace(batcher, size=-(-(batcher.size or 64) // ranks.world))
    examples = [] if ours else list(corpus(nlp))
    step, tokenizer = 0, tokenizer_name(nlp)
    cats_only = sum(hasattr(pipe, "update") for _, pipe in nlp.pipeline) == 1
    for epoch in count():
        key, first = f"{seed} {epoch}", step
        items = corpus.entries(nlp, key, own_files) if ours else random.Random(key).sample(examples, len(examples))
        for batch in batcher(items):
            step += 1
            if step > skip:
                _seed_step(seed, step, ranks.rank)
                batch = batch if own_files else batch[ranks.rank :: ranks.world]
                yield (epoch, [make_example(nlp, entry, tokenizer, cats_only) for entry in batch] if ours else batch)
        if step == first:
            raise HanError(f"Rank {ranks.rank} has no training document with any text. Check paths.train.")


def _seed_step(*keys: int) -> None:
    """Dropout then needs no saved random state to resume exactly."""
    seed = int(np.random.SeedSequence([abs(key) for key in keys]).generate_state(1)[0])
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
