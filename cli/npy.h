// Reads and writes NumPy's .npy files, of versions 1 to 3. Both functions throw LaunchError.
#pragma once

#include "kiln/memory.h"

namespace kiln::cli {

/// Reads `path` into an array with the host's byte order and the file's axis order. The format has no code for
/// bfloat16, so `declared_dtype` must specify it.
Array read_npy(const std::filesystem::path& path, std::optional<DType> declared_dtype);

/// Writes `view`, which must be a row-major or column-major array in host memory, to `path`.
void write_npy(const std::filesystem::path& path, const ArrayView& view);

}  // namespace kiln::cli
