"""Runs batches of requests on one engine, in a process of its own that can load an emulated GPU."""

import ctypes
import json
import sys
from ctypes import POINTER, c_int32, c_uint32, c_void_p

import numpy as np

from paths import BUILD
from rlxc import run_rlxc

TOTALS = ("preemptions", "draft_tokens", "accepted_draft_tokens")
FillMask = ctypes.CFUNCTYPE(c_int32, c_void_p, POINTER(c_uint32))
Accept = ctypes.CFUNCTYPE(None, c_void_p, c_int32)


def run_batches(target, artifact, batches, **options):
    """`options` and each request hold fields of engine.h's structures, with lists for pointers.

    With "filtered", a request may sample only `get_allowed_tokens` of its last token. Each result
    has "cached_tokens", "error", the engine's `TOTALS`, and a list for each field of an event.
    """
    environment = target.emulator(artifact).get("environment", {})
    paths = [str(BUILD / "python"), *sys.path]
    output = run_rlxc(
        *(__file__, artifact, target),
        program=sys.executable,
        text=json.dumps([options, batches]),
        environment=environment | {"PYTHONPATH": ":".join(paths)},
    )
    return json.loads(output)


def get_allowed_tokens(last_token, vocabulary_size):
    """All, a single one or a fifth of them."""
    return np.arange(last_token % 5, vocabulary_size, [1, vocabulary_size, 5][last_token % 3])


def create_filter(api, last_token, vocabulary_size):
    def fill_mask(_, mask):
        for token in get_allowed_tokens(last_token, vocabulary_size).tolist():
            mask[token // 32] |= 1 << token % 32
        return 1

    def accept(_, token):
        nonlocal last_token
        last_token = token

    callbacks = [FillMask(fill_mask), Accept(accept)]
    return api.TokenFilter(*(ctypes.cast(callback, c_void_p) for callback in callbacks)), callbacks


def create_request(api, vocabulary_size, tokens, sampling=(0, 0, 1, 0, 0), biases=(), **fields):
    if fields.pop("filtered", False):
        fields["filter"], fields["callbacks"] = create_filter(api, tokens[-1], vocabulary_size)
    return api.Request(
        ctypes.sizeof(api.Request),
        (c_int32 * len(tokens))(*tokens),
        len(tokens),
        sampling=ctypes.pointer(api.Sampling(*sampling)),
        biases=(api.TokenScore * len(biases))(*map(tuple, biases)),
        bias_count=len(biases),
        **fields,
    )


def read_result(api, handle, vocabulary_size):
    result = {"tokens": [], "logprobs": [], "top_logprobs": [], "logits": [], "error": None}
    events, count = POINTER(api.Event)(), ctypes.c_size_t()
    is_complete = False
    try:
        while not is_complete:
            api.library.rlx_generation_wait(ctypes.byref(handle._as_parameter_), 1, 1)
            api.library.rlx_generation_read(handle, events, count)
            for event in events[: count.value]:
                is_complete = event.kind in (api.EVENT_LAST_TOKEN, api.EVENT_STOP_TOKEN)
                scores = event.top_logprobs[: event.top_logprob_count] if event.top_logprobs else []
                result["tokens"].append(event.token)
                result["logprobs"].append(event.logprob)
                result["top_logprobs"].append([(each.token, each.score) for each in scores])
                result["logits"].append(event.logits[:vocabulary_size] if event.logits else None)
    except api.Error as error:
        result["error"] = str(error)
    return result | {"cached_tokens": api.library.rlx_generation_cached_tokens(handle)}


def main(artifact, target):
    import rlx
    from rlx import _api as api

    options, batches = json.load(sys.stdin)
    device, variant = target.split(":")
    model = rlx.load(artifact, device=device, variant=variant, context=64, sequences=1)
    engine = rlx._engine.Engine(model._engine.model, api.EngineOptions(**options))
    submit, free = api.library.rlx_engine_submit, api.library.rlx_generation_free
    results = []
    for batch in batches:
        requests = [create_request(api, model.vocabulary, **request) for request in batch]
        handles = [
            api.Handle(submit, free, engine.get_handle(), request, 1) for request in requests
        ]
        rows = [read_result(api, handle, model.vocabulary) for handle in handles]
        totals = {name: getattr(engine.get_statistics(), name) for name in TOTALS}
        results.append([row | totals for row in rows])
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
