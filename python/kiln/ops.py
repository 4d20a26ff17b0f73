"""The operator library: softmax, normalisation, matmul, attention, convolution and other common operations."""

from kiln import _core

globals().update({name: value for name, value in vars(_core.ops).items() if not name.startswith("_")})
