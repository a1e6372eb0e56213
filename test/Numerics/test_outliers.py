"""An output head whose input has outlier columns, as GPT-2's does."""

import gguf
import numpy as np
import pytest

from cases import blocks, floats
from generate import random_tokens, uniform
from gguf_writer import Tensor, write_gguf
from reference import Reference, assert_close


@pytest.mark.parametrize("encoding", ["Q8_0", "Q4_0"])
def test_outliers_do_not_degrade_logits(target, encoding, tmp_path):
    """The outliers meet zero weights, so int8 inputs would lose nearly all of the signal."""
    model = blocks(uniform("F32"), width=64, ffn=32, head_size=16)
    floats(model, "output_norm.weight")[::32] = 100
    head = floats(model, "output.weight")
    head[:, ::32] = 0
    quantisation = gguf.GGMLQuantizationType[encoding]
    data = gguf.quantize(head, quantisation).reshape(-1).view(np.uint8)
    model.tensors["output.weight"] = Tensor(quantisation, head.shape, [data])
    source = write_gguf(tmp_path / "m.gguf", model)

    prompt = random_tokens(7, 100)
    tokens, logits = target.logits(target.bake(source, tmp_path / "m.rlx"), prompt, 4)
    assert_close(logits, Reference(source).logits(prompt + tokens[:-1]), 0.04)
