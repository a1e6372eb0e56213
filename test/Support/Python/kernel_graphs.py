"""Runs a few ops of the rlx dialect as a language model, so that a test sees their exact output.

Each input is a table with a row for each token id, and the op's result is the model's logits.
"""

import subprocess

import numpy as np

from paths import BUILD
from quants import dequantise
from random_weights import RandomWeights


def get_rows_type(*shape, element="f32", dim="tokens"):
    return f"tensor<?x{''.join(f'{size}x' for size in shape)}{element}, #rlx.dim<{dim}>>"


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


class KernelGraph:
    """Values are (SSA name, type) pairs."""

    def __init__(self, directory, width):
        """`width` is the size of a row of the result, which the runtime takes as the vocabulary."""
        self.directory, self.width, self.lines = directory, width, []
        self.random = np.random.default_rng(0)
        self.tokens = self.add_line('rlx.input "tokens" : {}', get_rows_type(element="i32"))

    def add_line(self, text, result_type):
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text.replace('{}', result_type)}")
        return name, result_type

    def add_op(self, name, operands, result_type, attributes=""):
        names, types = (", ".join(column) for column in zip(*operands, strict=True))
        return self.add_line(f"rlx.{name} {names} {attributes} : ({types}) -> {{}}", result_type)

    def add_weight(self, data, shape, encoding="f32", storage=""):
        name = f"weight{len(self.lines)}"
        data.tofile(self.directory / f"{name}.bin")
        weight_type = f"tensor<{'x'.join(map(str, shape))}xf32>"
        return self.add_line(f'rlx.weight "{name}" as <{encoding}> {storage} : {{}}', weight_type)

    def add_floats(self, values):
        return self.add_weight(values.astype(np.float32), values.shape)

    def add_matrix(self, encoding, row_count, column_count):
        """Returns a random weight in panels, and its dequantised values."""
        tensor = RandomWeights(len(self.lines)).matrix(encoding, row_count, column_count, 1)
        data = np.concatenate(tensor.chunks)
        values = dequantise(data.reshape(row_count, -1), tensor.type)
        name = encoding.lower() if "F" in encoding[:2] else f"gguf_{encoding.lower()}"
        return self.add_weight(data, values.shape, name, "in panels"), values

    def add_input(self, *shape, sample=None):
        """Returns a value with a row for each token, and the f64 table that it is gathered from."""
        size = (self.width, int(np.prod(shape)))
        table = (sample or self.random.standard_normal)(size).astype(np.float32)
        rows = self.add_op("gather", [self.add_floats(table), self.tokens], get_rows_type(size[1]))
        return self.reshape(rows, *shape), table.astype(np.float64).reshape(-1, *shape)

    def reshape(self, value, *shape):
        return self.add_line(f"rlx.reshape {value[0]} : {value[1]} to {{}}", get_rows_type(*shape))

    def bake(self, result, target):
        row_type = get_rows_type(element="i32", dim="outputs")
        rows = self.add_line('rlx.input "output_rows" : {}', row_type)
        operands = [self.reshape(result, self.width), rows]
        logits = " : ".join(
            self.add_op("gather", operands, get_rows_type(self.width, dim="outputs"))
        )
        body = "\n".join([*self.lines, f'rlx.output "logits" {logits}', f"rlx.sample {logits}"])
        (self.directory / "model.mlir").write_text(f"func.func @main() {{\n{body}\nreturn\n}}\n")
        subprocess.run([BUILD / "bin/rlxc-bake-ir", self.directory, str(target)], check=True)
        self.target = target

    def run(self, prompt_length, decode_step_count):
        """Returns the tokens of a prefill step and of the decode steps, and the result for each."""
        prompt = self.random.integers(self.width, size=prompt_length).tolist()
        sampled, results = self.target.logits(
            self.directory / "model.rlx", prompt, decode_step_count + 1, "--temp", 1e6, "--seed", 1
        )
        return np.array(prompt + sampled[:-1]), results
