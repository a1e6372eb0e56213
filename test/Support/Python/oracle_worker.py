"""Runs transformers and llama.cpp for oracles.py, in the environment that has them.

Each line of standard input is [function name, arguments...], and gets one line in reply.
"""

import json
import os
import runpy
import sys
import traceback
from pathlib import Path
from unittest import mock

import numpy as np


def import_transformers():
    import torch
    import transformers

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    return torch, transformers


def load_model(directory):
    torch, transformers = import_transformers()
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        directory, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"], report
    return model


def create_model(directory, config):
    """Saves a model with random weights, large enough that every layer affects the logits."""
    torch, transformers = import_transformers()
    torch.manual_seed(0)
    is_multimodal = "text_config" in config
    factory = (
        transformers.AutoModelForImageTextToText
        if is_multimodal
        else transformers.AutoModelForCausalLM
    )
    model = factory.from_config(transformers.AutoConfig.for_model(**config))
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if tensor.ndim < 2:
            tensor.uniform_(0.3, 0.9)
        else:
            tensor.normal_(0, tensor.shape[-1] ** -0.5)
        if config["model_type"] == "bitnet" and "_proj" in name:
            # The converter's absmean quantisation leaves these values unchanged.
            tensor.copy_(tensor.sign() * tensor.shape[-1] ** -0.5)
    model.save_pretrained(directory)


def resave_model(directory, output_directory):
    load_model(directory).save_pretrained(output_directory)


def compute_transformers_logits(directory, tokens, path):
    torch, _ = import_transformers()
    np.save(path, load_model(directory)(torch.tensor([tokens])).logits[0].numpy())


def convert_to_gguf(checkout, *arguments):
    """Runs llama.cpp's converter, unchanged except that it writes no vocabulary."""
    import_transformers()
    sys.path[:0] = [checkout, f"{checkout}/gguf-py"]
    import conversion

    def get_model_class(*arguments, get=conversion.get_model_class, **keywords):
        model_class = get(*arguments, **keywords)
        model_class.set_vocab = model_class._set_vocab_none
        return model_class

    script = f"{checkout}/convert_hf_to_gguf.py"
    with (
        mock.patch.object(conversion, "get_model_class", get_model_class),
        mock.patch.object(sys, "argv", [script, *arguments]),
    ):
        runpy.run_path(script, run_name="__main__")


def compute_llama_cpp_logits(library_directory, model_path, prompt, continuation, path):
    from peer import Peer

    peer = Peer(Path(library_directory), Path(model_path), "cpu", threads=1)
    np.save(path, peer.logits(prompt, continuation))
    peer.close()


def main():
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        error = None
        try:
            globals()[name](*arguments)
        except (Exception, SystemExit):
            error = traceback.format_exc()
        print(json.dumps(error), file=replies)


if __name__ == "__main__":
    main()
