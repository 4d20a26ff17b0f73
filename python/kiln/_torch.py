"""Calls into PyTorch. This module is imported only after Kiln has received a tensor."""

import sys
from collections.abc import Sequence
from typing import Any

torch: Any = sys.modules["torch"]


def allocate_tensor(like: Any, shape: Sequence[int], strides: Sequence[int], dtype: str) -> Any:
    """Allocates on the device of `like`. `strides` are in elements."""
    return torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=like.device)
