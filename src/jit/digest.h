// Hash functions, whose results are in lowercase hexadecimal.
#pragma once

#include <string>
#include <string_view>

namespace kiln::jit {

inline constexpr std::size_t digest_length = 32;

/// Returns a BLAKE3 hash of `parts`, `digest_length` characters long.
std::string compute_digest(std::initializer_list<std::string_view> parts);

/// Returns the SHA-256 hash of `bytes`, for file checksums that other programs can verify.
std::string compute_sha256(std::string_view bytes);

}  // namespace kiln::jit
