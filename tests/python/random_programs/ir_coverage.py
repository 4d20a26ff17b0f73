"""Lists the IR nodes and the passes that a program reaches, from the IR that `Func.stages` prints."""

import itertools
import re

# A pattern for the printed form of each node of the source IR.
NODE_PATTERNS = {
    "Allocate": r'"cache"',
    "Argsort": r"kiln\.argsort\(",
    "Assert": r"\bassert ",
    "Atomic": r"kiln\.atomic_",
    "Break": r"\bbreak\b",
    "Cast": r"\.astype\(",
    "Continue": r"\bcontinue\b",
    "CopyIn": r"kiln\.copy_in\(",
    "CopyOut": r"kiln\.copy_out\(",
    "For": r"\bfor \w+ in ",
    "If": r"\bif ",
    "LaunchIndex": r"kiln\.block_idx\(",
    "Load (masked)": r"kiln\.gather\(",
    "Loop": r"\bwhile ",
    "Matmul": r"kiln\.matmul\(",
    "Ramp": r"kiln\.arange\(",
    "Reduce": r"kiln\.(sum|prod|min|max|all|any)\(",
    "Reshape": r"kiln\.reshape\(",
    "Return": r"\breturn\b",
    "Scan": r"kiln\.cumsum\(",
    "Select": r"kiln\.where\(",
    "Slice (broadcast)": r"kiln\.(broadcast_to|full)\(",
    "Slice (strided)": r"kiln\.span\(",
    "Slice (transposed)": r"\.transpose\(",
}
GENERATED_CODE_STAGES = ("source", "llvm", "assembly", "ptx")


def measure_coverage(func, device):
    """Returns whether each IR node, operation and pass is reached. A pass is reached if it changes the printed IR."""
    stages = {name: text for name, text in func.stages(device).items() if name not in GENERATED_CODE_STAGES}
    source_ir, passes = str(func), {}
    for (_, previous_text), (name, text) in itertools.pairwise(stages.items()):
        # "simplify-2" is the second run of "simplify".
        pass_name = re.sub(r"-\d+$", "", name)
        passes[pass_name] = passes.get(pass_name, False) or text != previous_text
    return {
        "IR nodes": {name: bool(re.search(pattern, source_ir)) for name, pattern in NODE_PATTERNS.items()},
        "operations": dict.fromkeys(re.findall(r"kiln\.(\w+)\(", source_ir), True),
        "passes": passes,
    }
