// A kernel's signature, which constrains its arguments, and the variant of its code that a launch selects.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kiln/launch.h"
#include "support/diagnostic.h"

namespace kiln::runtime {

/// The requirements that a kernel places on the argument of one parameter.
struct ParameterConstraint {
  enum class Kind : std::uint8_t { Array, Scalar, Constant };

  struct Extent {
    std::string name;
    std::optional<std::int64_t> fixed;
    /// The parameter index and axis of an earlier extent that this one must equal.
    std::optional<std::pair<std::size_t, int>> same_as;
  };

  Kind kind = Kind::Constant;
  std::string name;
  SourceLoc loc;
  DType dtype = DType::Float32;
  std::vector<Extent> shape;
  bool flat = false;              ///< Must be contiguous. It may have any rank, and is viewed as one axis.
  bool is_address_taken = false;  ///< Must be contiguous, because a linked function receives its address.
  bool is_read = false;           ///< The kernel may read the initial contents.
  bool written = false;
  bool zeroed = false;                     ///< An output that the kernel reads, and that is zeroed before the launch.
  bool is_indexed_by_loops = false;        ///< Indexed by a scalar loop nest, which is specialized on short extents.
  std::vector<std::size_t> disjoint_from;  ///< Parameters that must not overlap this one, even as the same view.
};

/// A kernel's signature: one constraint per parameter, in declaration order. It is all that `check_launch` needs to
/// validate arguments, so the runtime does not depend on the IR. For a kernel that reads `x`, of shape (n, 4), and
/// writes `out`, of shape (n,):
///
///   {Array "x",   float32, shape = [{"n"}, {"4", fixed = 4}], is_read}
///   {Array "out", float32, shape = [{"n", same_as = (0, 0)}], written}
///
/// Invariants:
/// - `Extent::same_as` refers to an axis of an earlier `Array` parameter.
/// - The access flags and `disjoint_from` apply only to `Array` parameters.
/// - A `Constant` parameter is compiled into the code, so it is neither checked nor packed at launch.
using Signature = std::vector<ParameterConstraint>;

/// The properties of an array argument that compiled code may assume.
struct Layout {
  std::optional<std::int8_t> unit_axis;  ///< The contiguous axis, whose stride is one element.
  bool misaligned = false;
  std::optional<std::uint16_t> same_as;                ///< The index of an argument that is the identical view.
  std::array<std::uint8_t, max_rank> short_extents{};  ///< The extents that are compiled in, and 0 for the others.
  bool operator==(const Layout&) const = default;
};

/// The smallest level of the memory hierarchy that holds all arrays of a launch.
enum class SizeClass : std::uint8_t { CoreCaches, SharedCache, Memory };

/// A kernel's variant: the properties of a launch that its code is specialized on, besides the function itself.
/// `check_launch` computes it from the arguments. For `add(x, y, x)` on one block, with small row-major matrices:
///
///   layouts   = [{unit_axis = 1, same_as = 2}, {unit_axis = 1}, {unit_axis = 1}]
///   grid_rank = 0, size = CoreCaches
///
/// Invariants:
/// - Launches of one function with equal variants can run the same code, so the variant is a key of the code cache.
/// - `layouts` is parallel to the signature. The layout of a scalar or a constant has its default value.
/// - A misaligned array has no `unit_axis`, and its strides are passed in bytes instead of elements.
/// - A written array overlaps another argument only if they are the identical view, which `same_as` records.
struct Variant {
  std::vector<Layout> layouts;  ///< One per parameter.
  int grid_rank = 0;            ///< 0 for a single block or thread, 1 for a one-dimensional launch, otherwise 3.
  SizeClass size = SizeClass::CoreCaches;
  bool has_huge_array = false;  ///< Whether an array is so large that a single pass over it must poll for interrupts.
  bool operator==(const Variant&) const = default;
};

/// Validates `grid` and `arguments`, one per entry of `signature`, and returns their variant. Throws LaunchError.
Variant check_launch(const Signature& signature, Grid grid, Arguments arguments);

/// Fills with zeros each array in `arguments` whose constraint has `zeroed` set.
void zero_outputs(const Signature& signature, Arguments arguments);

/// Returns a one-dimensional view of the contiguous array `view`.
ArrayView flatten_view(const ArrayView& view);

}  // namespace kiln::runtime
