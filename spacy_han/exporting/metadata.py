"""The metadata with which an exported file describes itself. Each value is JSON."""

import base64
import json
from typing import Any

import numpy as np

from ..about import __version__
from ..io.records import COLUMN_JOINER
from ..io.schema import Schema
from ..model.branches.columns import columns_of
from ..pipeline.components import Component

FORMAT = 3


def describe(component: Component, schema: Schema | None, trained: dict[str, Any] | None) -> dict[str, str]:
    classifier = component.classifier
    space = component.space
    abstention = classifier.calibration.abstention
    branch = columns_of(classifier.branches)
    columns = branch.encoding.columns if branch else ()
    values = {
        "format": FORMAT,
        "spacy_han": __version__,
        "labels": component.labels,
        "rule": {"multi_label": not space.exclusive, "label_threshold": space.threshold, **space.rules._asdict()},
        "precision": abstention and abstention.precision,
        "abstention": abstention and abstention._asdict(),
        "trained": trained,
        "text_columns": list(schema.text) if schema else [],
        "text_separator": COLUMN_JOINER,
        "columns": {column.name: column.reader._asdict() for column in columns},
        "column_encodings": [column.state() for column in columns],
        "schema": schema and schema._asdict(),
        "seen_texts": [
            base64.b64encode(np.packbits(seen.bits).tobytes()).decode() for seen in classifier.provenance.filters
        ],
    }
    return {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}
