"""The first weights of a head over a transformer, set from the labels' mean vectors once the pipeline can run."""

from collections.abc import Iterable

import torch
from spacy.language import Language
from spacy.util import minibatch

from .._util.progress import progress_bar
from ..model.branches.tuned_branch import TunedBranch
from ..nn.tensors import to_device
from .components import Component
from .reader import LabelledDoc

_TOKENS = 60_000
_DOCUMENTS_FOR_EACH_LABEL = 10


def start_head(nlp: Language, component: Component, rows: Iterable[LabelledDoc]) -> None:
    """Start the head of a network over a transformer from the first of these rows, which come in random order.

    Any other network is left as it is.
    """
    classifier = component.classifier
    branch = classifier.branches[0]
    if not isinstance(branch, TunedBranch):
        return
    sample = []
    tokens = 0
    for row in rows:
        sample.append(row)
        tokens += len(row.doc)
        if tokens >= _TOKENS and len(sample) >= _DOCUMENTS_FOR_EACH_LABEL * len(component.labels):
            break
    listened_to = [name for name, pipe in nlp.pipeline if component.name in getattr(pipe, "listening_components", ())]
    vectors = []
    for batch_rows in minibatch(progress_bar("Encoding", "docs", sample), 32):
        docs = [row.doc.copy() if listened_to else row.doc for row in batch_rows]
        for name in listened_to:
            docs = list(nlp.get_pipe(name).pipe(docs))  # type: ignore[attr-defined]
        with classifier.running(sum(map(len, docs))):
            batch = classifier.read_docs(docs, component.pipe.model.layers, [branch])
            vectors.append(branch.encode(batch.features[branch], batch))
    targets = to_device(component.space.targets(row.cats for row in sample), classifier.device)
    branch.start_head(torch.cat(vectors), targets, component.exclusive)
