// The parameter types of a CUDA C++ kernel, and the conversion of launch arguments to them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kiln/launch.h"
#include "runtime/tensor_map.h"
#include "support/diagnostic.h"

namespace kiln::runtime {

/// The layout of a C++ parameter type.
struct NativeType {
  enum class Kind : std::uint8_t { Scalar, Pointer, Struct };
  struct Field {
    std::int64_t offset;
    std::optional<DType> dtype;  ///< Nullopt for a pointer or a bit-field.
  };

  Kind kind = Kind::Scalar;
  std::string spelling;
  std::int64_t bytes = 0, alignment = 1;
  /// The dtype of the scalars that the type consists of or points to, if they all have the same one.
  std::optional<DType> dtype;
  bool is_char = false;       ///< Whether it is `char`, which accepts int8 and uint8 arrays.
  bool is_const = false;      ///< Whether the type is const or, for a parameter, points to const.
  bool has_pointers = false;  ///< Whether its fields or its pointee contain pointers.
  std::vector<Field> fields;  ///< A struct's scalar fields in order; empty if there are too many.
};

struct NativeParameter {
  std::string name;
  NativeType type;
  SourceLoc loc;
  std::int64_t offset = 0;  ///< The byte offset in the packed argument buffer.
};

/// The address range of one array argument.
struct ArgumentRange {
  std::string name;
  std::int64_t begin = 0, end = 0;
  int element_bytes = 1;
  bool is_known = false;
  std::optional<ArrayView> view;  ///< Set for the kernel language, whose diagnostics print element indices.
  bool is_freed = false;
};

struct NativeArguments {
  std::vector<std::int64_t> words;
  std::vector<ArgumentRange> ranges;  ///< One per parameter. Filled only for a checked launch.
  bool has_raw_pointers = false;
  /// If set, returns the allocation that contains an address, or null. The kernel may access every allocation.
  const ArgumentRange* (*find_allocation)(std::int64_t address) = nullptr;
};

/// Returns whether an array of `dtype` can be passed for `type`.
bool accepts_dtype(const NativeType& type, DType dtype);
/// Returns whether the elements of `view` cover their address range exactly once, in any order of axes.
bool is_dense(const ArrayView& view);

using TensorMapEncoder = void (*)(const TensorMapRequest& request, void* destination);

/// Packs `arguments` into the layout of `parameters`. Throws LaunchError for an argument of the wrong type, or for a
/// read-only array whose entry in `is_written` is true.
NativeArguments convert_arguments(std::span<const NativeParameter> parameters, const std::vector<bool>& is_written,
                                  Arguments arguments, bool needs_ranges,
                                  TensorMapEncoder encode_map = encode_tensor_map);

}  // namespace kiln::runtime
