"""Measures of how well a ranking of tokens matches what the model depends on (DeYoung et al. 2020).

Comprehensiveness is the fall in the explained label's probability when the top tokens are deleted: higher
is better. Sufficiency is the fall when only they are kept: lower is better.
"""

from collections.abc import Sequence

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc

from .._util.progress import progress_bar
from ..io.cells import USER_DATA_KEY
from ..pipeline.components import later_classifiers
from .explanations import Explanation

SHARES = (0.01, 0.05, 0.1, 0.2)


def keep_tokens(doc: Doc, kept: np.ndarray) -> Doc:
    """Return a new Doc with only the `kept` tokens, and the same columns."""
    table = doc.to_array(["ORTH", "SPACY"])[kept]  # type: ignore[list-item]
    columns = {USER_DATA_KEY: doc.user_data[USER_DATA_KEY]} if USER_DATA_KEY in doc.user_data else {}
    return Doc(doc.vocab, words=table[:, 0].tolist(), spaces=table[:, 1].astype(bool).tolist(), user_data=columns)


def measure_ranking(
    nlp: Language, explanations: Sequence[Explanation], rankings: Sequence[np.ndarray]
) -> dict[str, float]:
    """Return comprehensiveness and sufficiency, averaged over `SHARES` and the documents.

    The token with the highest value in a ranking comes first.
    """
    falls = []
    for explanation, ranking in progress_bar("Faithfulness", "docs", list(zip(explanations, rankings))):
        doc, label = explanation.doc, explanation.label
        ranks = np.argsort(np.argsort(-ranking, kind="stable"))
        tops = [ranks < max(1, round(share * len(doc))) for share in SHARES]
        rivals = later_classifiers(nlp, explanation._component.name)
        altered = [keep_tokens(doc, ~top) for top in tops] + [keep_tokens(doc, top) for top in tops]
        falls.append([explanation.cats[label] - result.cats[label] for result in nlp.pipe(altered, disable=rivals)])
    deleted, kept = np.mean(falls, axis=0).reshape(2, -1).mean(1).tolist()
    return {"comprehensiveness": deleted, "sufficiency": kept}


def measure_faithfulness(nlp: Language, explanations: Sequence[Explanation]) -> dict[str, dict[str, float]]:
    """Return both measures of faithfulness for three rankings: the explanations' own, attention's and a random one."""
    usable = [explanation for explanation in explanations if len(explanation.doc) > 1]
    if not usable:
        return {}
    rng = np.random.default_rng(0)
    rankings = {
        usable[0].method: [explanation.token_scores for explanation in usable],
        "attention": [explanation.attention for explanation in usable],
        "random": [rng.random(len(explanation.doc)) for explanation in usable],
    }
    return {name: measure_ranking(nlp, usable, ranking) for name, ranking in rankings.items()}
