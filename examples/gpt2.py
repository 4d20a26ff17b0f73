"""GPT-2, with a Kiln kernel for every tensor operation. It needs huggingface_hub, safetensors and tokenizers."""

import argparse
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import kiln
from kiln import ops


@kiln.jit
def embed(ids, start, tokens, positions, h):
    h[...] = tokens[ids[:, None], kiln.arange(h.shape[1])] + positions[start : start + len(ids)]


@kiln.jit
def add_bias(t, bias):
    t += bias


@kiln.jit
def add_residual(t, bias, h):
    h += t + bias


@kiln.jit
def select_greedy_token(logits, token):
    token[0] = kiln.argmax(logits[-1])


def slice_rows(matrix: kiln.Array, start: int, end: int) -> kiln.Array:
    return matrix.as_strided((end - start, matrix.shape[1]), matrix.strides, start * matrix.strides[0])


class GPT2:
    """The model and the KV cache of one sequence. `weights` and `config` are in Hugging Face's format."""

    def __init__(self, weights: Mapping[str, np.ndarray], config: Mapping[str, Any]) -> None:
        # Layer weights are column-major, so the matmuls for a single token read them sequentially.
        self.weights = {
            name.removeprefix("transformer."): kiln.asarray(array, "float32", order="F" if ".c_" in name else "C")
            for name, array in weights.items()
        }
        self.head_count, self.eps = config["n_head"], config["layer_norm_epsilon"]
        self.capacity, self.width = self.weights["wpe.weight"].shape
        # Each layer's queries, keys and values, concatenated along the last axis.
        self.cache = [kiln.empty((self.capacity, 3 * self.width)) for _ in range(config["n_layer"])]
        self.scratch_buffers = [kiln.empty((self.capacity, self.width)) for _ in range(3)]
        self.hidden = kiln.empty((self.capacity, self.weights["h.0.mlp.c_fc.bias"].size))
        self.length = 0

    def split_heads(self, matrix: kiln.Array, part: int = 0) -> kiln.Array:
        head_size = self.width // self.head_count
        return matrix.as_strided(
            (self.head_count, len(matrix), head_size), (4 * head_size, matrix.strides[0], 4), 4 * part * self.width
        )

    def apply_layer_norm(self, name: str, x: kiln.Array, y: kiln.Array) -> kiln.Array:
        return ops.layer_norm(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"], self.eps, out=y)

    def apply_linear(self, name: str, x: kiln.Array, y: kiln.Array) -> tuple[kiln.Array, kiln.Array]:
        """Returns the matmul result and the bias, which the caller must add."""
        return ops.matmul(x, self.weights[f"{name}.weight"], out=y), self.weights[f"{name}.bias"]

    def run(self, ids: Any, start: int, logits: kiln.Array) -> kiln.Array:
        """Starts a sequence, or appends one token at `start`. Fills `logits` for the last `len(logits)` tokens."""
        end = start + len(ids)
        if not start < end <= self.capacity or start > self.length or (start > 0 and len(ids) > 1):
            raise ValueError(
                f"cannot run {len(ids)} tokens at position {start} after {self.length} cached tokens: "
                f"a sequence has 1 to {self.capacity} tokens, and grows by one token per call"
            )
        h, a, b, hidden = (slice_rows(buffer, 0, len(ids)) for buffer in (*self.scratch_buffers, self.hidden))
        embeddings = self.weights["wte.weight"]
        embed(kiln.asarray(ids), start, embeddings, self.weights["wpe.weight"], h)
        for i, cache in enumerate(self.cache):
            new_rows, cached_rows = slice_rows(cache, start, end), slice_rows(cache, 0, end)
            add_bias(*self.apply_linear(f"h.{i}.attn.c_attn", self.apply_layer_norm(f"h.{i}.ln_1", h, a), new_rows))
            ops.attention(
                self.split_heads(new_rows),
                self.split_heads(cached_rows, 1),
                self.split_heads(cached_rows, 2),
                start == 0,
                out=self.split_heads(a),
            )
            add_residual(*self.apply_linear(f"h.{i}.attn.c_proj", a, b), h)
            add_bias(*self.apply_linear(f"h.{i}.mlp.c_fc", self.apply_layer_norm(f"h.{i}.ln_2", h, a), hidden))
            add_residual(*self.apply_linear(f"h.{i}.mlp.c_proj", ops.gelu(hidden, "tanh", out=hidden), b), h)
        self.length = end
        last_rows = slice_rows(self.apply_layer_norm("ln_f", h, a), len(ids) - len(logits), len(ids))
        return ops.matmul(
            last_rows, embeddings.as_strided(embeddings.shape[::-1], embeddings.strides[::-1]), out=logits
        )

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """Yields `count` tokens by greedy decoding."""
        logits, token = kiln.empty((1, len(self.weights["wte.weight"]))), kiln.empty(1, "int64")
        for step in range(count):
            select_greedy_token(self.run(token, self.length, logits) if step else self.run(prompt, 0, logits), token)
            yield int(token.numpy()[0])


def find_model_directory(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import hf_hub_download

    return [
        Path(hf_hub_download(model, name)).parent for name in ("config.json", "tokenizer.json", "model.safetensors")
    ][-1]


def load_model(directory: Path) -> GPT2:
    from safetensors.numpy import load_file

    return GPT2(load_file(directory / "model.safetensors"), json.loads((directory / "config.json").read_bytes()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The kiln is hot enough when")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a Hugging Face model ID or a directory")
    parser.add_argument("--tokens", type=int, default=64)
    options = parser.parse_args()
    from tokenizers import Tokenizer

    directory = find_model_directory(options.model)
    tokenizer, model = Tokenizer.from_file(str(directory / "tokenizer.json")), load_model(directory)
    prompt = tokenizer.encode(options.prompt).ids
    if not 0 < len(prompt) <= model.capacity - options.tokens:
        parser.error(f"the prompt has {len(prompt)} tokens; expected 1 to {model.capacity} minus --tokens")
    generated_tokens, times = [], []
    for token in model.generate(prompt, options.tokens):
        generated_tokens.append(token)
        times.append(time.perf_counter())
    print(tokenizer.decode(prompt + generated_tokens))
    if len(times) > 1:
        print(f"[{1e3 * np.median(np.diff(times)):.1f} ms per token]")


if __name__ == "__main__":
    main()
