"""Runs a JSON list of calls on one context. A process of its own can load an emulated GPU.

Arguments: an artifact, a target, and a file for the logits. A call is
{"feeds": {sequence: tokens}}, {"keep": [sequence, length]},
{"share": [sequence, source, length]} or {"draw": [sequence, token, count]}.
Feeds want every token's logits, or with "last" only those.
"""

import json
import sys
from ctypes import POINTER, Structure, addressof, c_int32, c_size_t, c_void_p

import numpy as np

from rlx import _api
from rlx._model import Model

WANT_LAST, WANT_NONE, WANT_ALL = range(3)


class Feed(Structure):
    _fields_ = (
        ("sequence", c_int32),
        ("tokens", c_void_p),
        ("count", c_size_t),
        ("want", c_int32),
        ("logits", c_void_p),
    )


# The Python package uses an engine, and does not declare these.
_api.declare_fallible_functions(
    context_create=(c_void_p, POINTER(_api.ContextOptions), POINTER(c_void_p)),
    sequence_truncate=(c_void_p, c_int32, c_int32, POINTER(c_int32)),
    sequence_share=(c_void_p, c_int32, c_int32, c_int32, POINTER(c_int32)),
    step=(c_void_p, POINTER(Feed), c_size_t, c_int32, POINTER(c_int32)),
)


def main(artifact, target, output):
    device, variant = target.split(":")
    model = Model(artifact, device=device, variant=variant, context=64, sequences=1)
    library = _api.library
    options = _api.ContextOptions(length=4096, sequences=3, all_logits=1)
    context = _api.Handle(
        library.rlx_context_create, library.rlx_context_free, model._engine.model, options
    )
    results, logits = [], []
    for call in json.load(sys.stdin):
        number = c_int32()
        if "keep" in call:
            library.rlx_sequence_truncate(context, *call["keep"], number)
            results.append(number.value)
        elif "share" in call:
            library.rlx_sequence_share(context, *call["share"], number)
            results.append(number.value)
        elif "draw" in call:
            sequence, number.value, count = call["draw"]
            fed = []
            for _ in range(count):
                fed.append(number.value)
                token = c_int32(number.value)
                # It promises more steps than it takes, so that a GPU runs ahead in vain.
                library.rlx_step(context, Feed(sequence, addressof(token), 1), 1, 9, number)
            results.append(fed)
        else:
            ids = {int(key): np.array(tokens, np.int32) for key, tokens in call["feeds"].items()}
            want = WANT_LAST if "last" in call else WANT_ALL
            counts = [1 if "last" in call else len(each) for each in ids.values()]
            rows = [np.empty((count, model.vocabulary), np.float32) for count in counts]
            feeds = [
                Feed(key, each.ctypes.data, len(each), want, out.ctypes.data)
                for (key, each), out in zip(ids.items(), rows, strict=True)
            ]
            count = len(feeds)
            library.rlx_step(context, (Feed * count)(*feeds), count, 0, (c_int32 * count)())
            logits += rows
            results.append(None)
    np.save(output, np.concatenate(logits))
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
