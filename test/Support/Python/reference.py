"""The supported architectures in f64, with gguf-py's reader and dequantisation.

It shares no code with rlxc. test_reference.py checks it against other implementations.
"""

import gguf
import numpy as np

from quants import dequantise

MAX_CACHED_ELEMENT_COUNT = 1 << 18


class Reference:
    def __init__(self, path):
        self.path, self.caches, self.weights = path, {}, {}
        reader = gguf.GGUFReader(path)
        self.fields = reader.fields
        self.architecture = self.fields["general.architecture"].contents()
        self.is_gemma = self.architecture.startswith("gemma")
        self.tensors = {tensor.name: tensor for tensor in reader.tensors}

    def setting(self, key, default=None, layer=None):
        field = self.fields.get(f"{self.architecture}.{key}")
        value = field.contents() if field else default
        return value[layer] if isinstance(value, list) else value

    def weight(self, name):
        """A copy that the caller may modify."""
        tensor = self.tensors[name]
        if tensor.n_elements > MAX_CACHED_ELEMENT_COUNT:
            return dequantise(np.asarray(tensor.data), tensor.tensor_type)
        if name not in self.weights:
            self.weights[name] = dequantise(np.asarray(tensor.data), tensor.tensor_type)
        return self.weights[name].copy()

    def linear(self, x, name):
        product = x @ self.weight(f"{name}.weight").T
        if self.architecture == "bitnet":
            product = product * self.get_optional_weight(f"{name}.scale", 1)
        return product + self.get_optional_weight(f"{name}.bias", 0)

    def get_optional_weight(self, name, default):
        return self.weight(name) if name in self.tensors else default

    def norm(self, x, name=None):
        epsilon = self.setting("attention.layer_norm_rms_epsilon")
        if self.architecture == "gpt2":
            x, epsilon = x - x.mean(-1, keepdims=True), self.setting("attention.layer_norm_epsilon")
        x = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + epsilon)
        return (
            x * self.weight(f"{name}.weight") + self.get_optional_weight(f"{name}.bias", 0)
            if name
            else x
        )

    def apply_optional_norm(self, x, name):
        return self.norm(x, name) if f"{name}.weight" in self.tensors else x

    def get_window(self, layer):
        is_sliding = self.setting("attention.sliding_window_pattern", True, layer)
        return self.setting("attention.sliding_window", 0) * is_sliding

    def compute_rope_factors(self, count, head_size, is_sliding):
        """The complex factor for each position and pair."""
        if is_sliding:
            steps = np.linspace(0, 1, head_size // 2, endpoint=False)
            return np.exp(1j * np.outer(range(count), self.setting("rope.freq_base_swa") ** -steps))
        size = self.setting("rope.dimension_count", head_size)
        base = self.setting("rope.freq_base", 10000)
        pair = np.arange(size // 2)
        plain = base ** (-2 * pair / size)
        factor = self.setting("rope.scaling.factor", 1)
        frequencies, magnitude = plain / factor, self.setting("rope.scaling.attn_factor", 1)
        if self.setting("rope.scaling.type") == "yarn":
            rotations = self.setting("rope.scaling.original_context_length") / (2 * np.pi)
            low, high = size / 2 * np.log(rotations / np.array([32, 1])) / np.log(base)
            if self.setting("rope.scaling.yarn_truncate", True):
                low, high = np.floor(low), np.ceil(high)
            ends = [max(low, 0), min(high, size - 1)]
            frequencies = plain * np.interp(pair, ends, [1, 1 / factor])
            magnitude *= 1 + 0.1 * np.log(factor)
        is_long = count > self.setting("rope.scaling.original_context_length", 0)
        for name in ("rope_freqs", "rope_factors_long" if is_long else "rope_factors_short"):
            frequencies = frequencies / self.get_optional_weight(f"{name}.weight", 1)
        return magnitude * np.exp(1j * np.outer(np.arange(count), frequencies))

    def rope(self, x, layer):
        """Rotates [heads, positions, head size]."""
        if self.architecture == "gpt2":
            return x
        factors = self.compute_rope_factors(*x.shape[1:], self.is_gemma and self.get_window(layer))
        pair = np.arange(factors.shape[1])
        adjacent = self.architecture == "llama"
        first, second = (2 * pair, 2 * pair + 1) if adjacent else (pair, pair + len(pair))
        rotated = (x[..., first] + 1j * x[..., second]) * factors
        x = x.copy()
        x[..., first], x[..., second] = rotated.real, rotated.imag
        return x

    def visible(self, count):
        """Which positions each position attends to."""
        return np.tri(count, dtype=bool)

    def apply_projection(self, x, layer, role):
        name = f"blk.{layer}.attn_"
        if f"{name}qkv.weight" not in self.tensors:
            return self.linear(x, name + (role if f"{name}{role}.weight" in self.tensors else "k"))
        queries, rest = np.hsplit(self.linear(x, f"{name}qkv"), [x.shape[1]])
        return [queries, *np.hsplit(rest, 2)]["qkv".index(role)]

    def attention(self, x, layer):
        heads = self.setting("attention.head_count", layer=layer)
        kv_heads = self.setting("attention.head_count_kv", heads, layer)

        gates = [1] * heads

        def project(role, count):
            name = f"blk.{layer}.attn_{role}"
            result = self.apply_projection(x, layer, role).reshape(len(x), count, -1).swapaxes(0, 1)
            if role == "v":
                return self.norm(result) if self.architecture == "gemma4" else result
            if role == "q" and self.architecture.startswith("qwen35"):
                result, gates[:] = np.split(result, 2, -1)[0], sigmoid(np.split(result, 2, -1)[1])
            return self.rope(self.apply_optional_norm(result, f"{name}_norm"), layer)

        window = self.get_window(layer)
        if layer < self.setting("block_count") - self.setting("attention.shared_kv_layers", 0):
            self.caches[window] = project("k", kv_heads), project("v", kv_heads)
        keys, values = self.caches[window]
        scale = 1 if self.architecture == "gemma4" else keys.shape[2] ** -0.5
        visible = self.visible(len(x)) & ~np.tri(len(x), k=-(window or len(x)), dtype=bool)
        mixed = []
        for head, queries in enumerate(project("q", heads)):
            group = head // (heads // kv_heads)
            scores = np.where(visible, queries @ keys[group].T * scale, -np.inf)
            mixed.append(np.exp(log_softmax(scores)) @ values[group] * gates[head])
        mixed = self.apply_optional_norm(np.hstack(mixed), f"blk.{layer}.attn_sub_norm")
        return self.linear(mixed, f"blk.{layer}.attn_output")

    def apply_delta_net(self, x, layer):
        name = f"blk.{layer}"
        heads, key_heads = self.setting("ssm.time_step_rank"), self.setting("ssm.group_count")
        size, conv_weight = (
            self.setting("ssm.state_size"),
            self.weight(f"{name}.ssm_conv1d.weight").T,
        )
        padded = np.pad(self.linear(x, f"{name}.attn_qkv"), [(len(conv_weight) - 1, 0), (0, 0)])
        mixed = sum(
            padded[offset : offset + len(x)] * coefficient
            for offset, coefficient in enumerate(conv_weight)
        )
        *pair, values = np.split(mixed * sigmoid(mixed), key_heads * size * np.array([1, 2]), 1)
        epsilon = self.setting("attention.layer_norm_rms_epsilon")
        pair = np.tile(np.reshape(pair, (2, len(x), key_heads, size)), (heads // key_heads, 1))
        queries, keys = pair / np.sqrt((pair * pair).sum(-1, keepdims=True) + epsilon)
        steps = self.linear(x, f"{name}.ssm_alpha") + self.weight(f"{name}.ssm_dt.bias")
        decays = np.exp(np.logaddexp(0, steps) * self.weight(f"{name}.ssm_a"))
        betas = sigmoid(self.linear(x, f"{name}.ssm_beta"))
        values = values.reshape(len(x), heads, -1)
        state, outputs = np.zeros((*values.shape[1:], size)), np.zeros_like(values)
        for position, key in enumerate(keys):
            state *= decays[position, :, None, None]
            change = (values[position] - np.einsum("hvk,hk->hv", state, key)) * betas[
                position, :, None
            ]
            state += np.einsum("hv,hk->hvk", change, key)
            outputs[position] = np.einsum("hvk,hk->hv", state, queries[position]) / np.sqrt(size)
        gate = self.linear(x, f"{name}.attn_gate")
        outputs = self.norm(outputs, f"{name}.ssm_norm").reshape(gate.shape)
        return self.linear(outputs * gate * sigmoid(gate), f"{name}.ssm_out")

    def mix_experts(self, x, layer, routed=None):
        """Sets `margins` to each token's gap between the last selected score and the next."""
        scores = self.linear(x if routed is None else routed, f"blk.{layer}.ffn_gate_inp")
        top_k = self.setting("expert_used_count")
        ranked = np.hstack([-np.sort(-scores), np.full((len(x), 1), -np.inf)])
        self.margins = ranked[:, top_k - 1] - ranked[:, top_k]
        weights = np.exp(log_softmax(scores)) * (scores >= ranked[:, top_k - 1, None])
        if self.setting("expert_weights_norm", True):
            weights /= weights.sum(1, keepdims=True)
        weights *= self.get_optional_weight(f"blk.{layer}.ffn_down_exps.scale", 1)

        def product(rows, role):
            return rows @ self.weight(f"blk.{layer}.ffn_{role}_exps.weight").swapaxes(1, 2)

        if f"blk.{layer}.ffn_gate_up_exps.weight" in self.tensors:
            gate, up = np.split(product(x, "gate_up"), 2, -1)
        else:
            gate, up = product(x, "gate"), product(x, "up")
        return np.einsum("te,etw->tw", weights, product(self.activate(gate) * up, "down"))

    def apply_shared_expert(self, x, layer):
        gate, up = (self.linear(x, f"blk.{layer}.ffn_{role}_shexp") for role in ("gate", "up"))
        weight = sigmoid(self.linear(x, f"blk.{layer}.ffn_gate_inp_shexp"))[:, None]
        return self.linear(gate * sigmoid(gate) * up, f"blk.{layer}.ffn_down_shexp") * weight

    def apply_mlp(self, x, layer):
        if self.architecture == "qwen35moe":
            return self.mix_experts(x, layer) + self.apply_shared_expert(x, layer)
        if f"blk.{layer}.ffn_gate_inp.weight" in self.tensors and not self.is_gemma:
            return self.mix_experts(x, layer)
        name = f"blk.{layer}.ffn"
        up = self.linear(x, f"{name}_up")
        if self.architecture == "gpt2":
            return self.linear(gelu(up), f"{name}_down")
        is_fused = self.architecture == "phi3"
        gate, up = np.hsplit(up, 2) if is_fused else (self.linear(x, f"{name}_gate"), up)
        inner = self.apply_optional_norm(self.activate(gate) * up, f"{name}_sub_norm")
        return self.linear(inner, f"{name}_down")

    def activate(self, x):
        if self.setting("hidden_activation") == "relu2":
            return np.maximum(x, 0) ** 2
        return gelu(x) if self.is_gemma else x * sigmoid(x)

    def apply_gemma_layers(self, x, tokens):
        x = x * np.sqrt(x.shape[1])
        if size := self.setting("embedding_length_per_layer_input"):
            embedded = self.weight("per_layer_token_embd.weight")[tokens].reshape(len(x), -1, size)
            product = self.linear(x, "per_layer_model_proj") / np.sqrt(x.shape[1])
            product = self.norm(product.reshape(embedded.shape), "per_layer_proj_norm")
            inputs = (embedded * np.sqrt(size) + product) / np.sqrt(2)
        for layer in range(self.setting("block_count")):
            name = f"blk.{layer}"
            y = self.attention(self.norm(x, f"{name}.attn_norm"), layer)
            x = x + self.norm(y, f"{name}.post_attention_norm")
            y = self.apply_mlp(self.norm(x, f"{name}.ffn_norm"), layer)
            if self.setting("expert_count"):
                routed = (
                    self.norm(x) * self.weight(f"{name}.ffn_gate_inp.scale") / np.sqrt(x.shape[1])
                )
                mixed = self.mix_experts(self.norm(x, f"{name}.pre_ffw_norm_2"), layer, routed)
                y = self.norm(y, f"{name}.post_ffw_norm_1") + self.norm(
                    mixed, f"{name}.post_ffw_norm_2"
                )
            x = x + self.norm(y, f"{name}.post_ffw_norm")
            if size:
                y = gelu(self.linear(x, f"{name}.inp_gate")) * inputs[:, layer]
                x = x + self.norm(self.linear(y, f"{name}.proj"), f"{name}.post_norm")
            x = x * self.get_optional_weight(f"{name}.layer_output_scale.weight", 1)
        return x

    def apply_layers(self, x):
        second = "post_attention" if self.architecture.startswith("qwen35") else "ffn"
        for layer in range(self.setting("block_count") - self.setting("nextn_predict_layers", 0)):
            mix = self.apply_delta_net if f"blk.{layer}.ssm_a" in self.tensors else self.attention
            x = x + mix(self.norm(x, f"blk.{layer}.attn_norm"), layer)
            x = x + self.apply_mlp(self.norm(x, f"blk.{layer}.{second}_norm"), layer)
        return x

    def logits(self, tokens):
        """[positions, vocabulary]"""
        x = self.weight("token_embd.weight")[tokens]
        if self.architecture == "gpt2":
            x = x + self.weight("position_embd.weight")[: len(x)]
        x = self.apply_gemma_layers(x, tokens) if self.is_gemma else self.apply_layers(x)
        head = "output" if "output.weight" in self.tensors else "token_embd"
        logits = self.linear(self.norm(x, "output_norm"), head)
        cap = self.setting("final_logit_softcapping")
        return cap * np.tanh(logits / cap) if cap else logits

    def tolerance(self):
        """The error that a row of logits may have, for the coarsest arithmetic allowed.

        The cache is f16 in every model. BF16 weights allow bf16 activations, and
        quantised ones int8.
        """
        types = {tensor.tensor_type.name for tensor in self.tensors.values()}
        if types <= {"F32", "F16"}:
            return 0.005
        return 0.03 if types <= {"F32", "F16", "BF16"} else 0.08


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def gelu(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True).astype(np.float64)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def kl_divergence(expected, actual):
    """The mean over rows of logits."""
    p, q = log_softmax(expected), log_softmax(actual)
    return float((np.exp(p) * (p - q)).sum(-1).mean())


def row_errors(actual, expected):
    """The relative L2 error of each row."""
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


def assert_close(actual, expected, tolerance):
    """Bounds each row's relative error, and more tightly their mean, which has less variance."""
    errors = row_errors(actual, expected)
    failing = np.flatnonzero(~(errors <= tolerance))
    assert failing.size == 0, (
        f"{failing.size} of {errors.size} positions are off by more than {tolerance}: "
        f"{failing[:12]} by {errors[failing[:12]].round(3)}"
    )
    assert errors.size < 8 or errors.mean() <= tolerance / 2, f"the mean error is {errors.mean()}"
