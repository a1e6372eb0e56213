"""The ONNX standard's own test cases, for the ops and types that the docs list."""

import functools
import re
import warnings

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from paths import ROOT

SECTION = (
    (ROOT / "docs/user/graphs.md").read_text().partition("### ONNX ops\n\n")[2].partition("\n\n")[0]
)
DOCUMENTED_OPS = re.findall(r"\w+", SECTION)

TYPES = {
    getattr(TensorProto, name)
    for name in (
        "FLOAT",
        "FLOAT16",
        "BOOL",
        "INT8",
        "INT16",
        "INT32",
        "INT64",
        "UINT8",
        "UINT16",
        "UINT32",
    )
}
# Documented as unsupported. In the last case, onnxruntime also disagrees with the standard.
EXCLUDED_CASES = re.compile(
    "training|with_argmax|reduce_m.._empty_set_bool|large_count_include_pad_is_1_ceil_mode_is_True"
)


@functools.cache
def list_standard_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return [
        case
        for case in cases
        if len(case.model.graph.node) == 1
        and not case.model.graph.node[0].domain
        and not EXCLUDED_CASES.search(case.name)
        and "expanded" not in case.name
        and all(
            value.type.tensor_type.elem_type in TYPES
            for value in (*case.model.graph.input, *case.model.graph.output)
        )
    ]


def to_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
