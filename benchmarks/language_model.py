"""Benchmarks GPT-2 against Transformers on PyTorch."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import gpt2
import numpy as np
from harness import Row, compare_candidates, perturb_size

import kiln


@functools.cache
def load_models() -> tuple[gpt2.GPT2, Any]:
    import transformers

    directory = gpt2.find_model_directory("distilbert/distilgpt2")
    return gpt2.load_model(directory), transformers.GPT2LMHeadModel.from_pretrained(directory).eval().requires_grad_(
        False
    )


def measure_forward_pass(label: str, length: int, is_decode: bool) -> Row:
    """Times the prefill of `length` tokens or, with `is_decode`, the decoding of the next token."""
    import torch

    (kiln_model, torch_model), ids = load_models(), np.random.default_rng().integers(0, 50257, length + 1)
    start, end = (length, length + 1) if is_decode else (0, length)
    logits, tensor = kiln.empty((end - start, 50257)), torch.from_numpy(ids)[None]
    expected = torch_model(tensor[:, :end]).logits[0, start:].numpy()
    kiln_model.run(ids[:length], 0, logits)
    cache = torch_model(tensor[:, :length]).past_key_values if is_decode else None

    @torch.inference_mode()
    def run_transformers() -> Any:
        result = torch_model(tensor[:, start:end], past_key_values=cache).logits[0]
        if is_decode:
            cache.crop(-1)
        return result

    candidates = {"kiln": lambda: kiln_model.run(ids[start:end], start, logits), "transformers": run_transformers}
    return compare_candidates(
        label,
        candidates,
        {"transformers": 1.5 if is_decode else 1.3},
        lambda output: np.testing.assert_allclose(output, expected, atol=1e-3),
    )


def generate_cases(rng: np.random.Generator) -> Iterator[tuple[str, Callable[[], Row]]]:
    for is_decode in (False, True):
        for length, suffix in ((256, ""), (*perturb_size(rng, [256]), " (fresh)")):
            label = f"GPT-2, {'a token after' if is_decode else 'a prompt of'} {length}{suffix}"
            yield label, functools.partial(measure_forward_pass, label, length, is_decode)
