"""The first weights of a head over a transformer, set from the labels' mean vectors once the pipeline can run."""

from collections.abc import Iterable

import torch
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from .._util.progress import progress_bar
from ..io.label_files import describe_labels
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
    vectors = _encode(nlp, component, branch, [row.doc for row in sample])
    targets = to_device(component.space.targets(row.cats for row in sample), classifier.device)
    branch.start_head(vectors, targets, component.exclusive)
    names = {label: name for label, name in enumerate(describe_labels(component.space.names, {})) if name}
    if names:
        branch.set_names(list(names), _encode(nlp, component, branch, list(map(nlp.make_doc, names.values()))))


def _encode(nlp: Language, component: Component, branch: TunedBranch, docs: list[Doc]) -> torch.Tensor:
    """Return the branch's vector for each Doc, after running any components that it listens to."""
    classifier = component.classifier
    listened_to = [name for name, pipe in nlp.pipeline if component.name in getattr(pipe, "listening_components", ())]
    vectors = []
    for batch_docs in minibatch(progress_bar("Encoding", "docs", docs), 32):
        batch_docs = [doc.copy() for doc in batch_docs] if listened_to else batch_docs
        for name in listened_to:
            batch_docs = list(nlp.get_pipe(name).pipe(batch_docs))  # type: ignore[attr-defined]
        with classifier.running(sum(map(len, batch_docs))):
            batch = classifier.read_docs(batch_docs, component.pipe.model.layers, [branch])
            vectors.append(branch.encode(batch.features[branch], batch))
    return torch.cat(vectors)
