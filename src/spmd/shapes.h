// Shape analysis: how each value of a kernel varies across the lanes of a gang.
#pragma once

#include "spmd/linearization.h"

namespace kiln::spmd {

/// The shape of a value across a gang. The lanes are divided into runs of `span` consecutive lanes, and lane `i` of a
/// run holds `base + i * stride`, with wraparound, so only one scalar `base` per run is computed. With 32 lanes:
///
///   blockIdx.x         {span = 32, stride = 0}   uniform: one scalar for the gang
///   threadIdx.x * 4    {span = 32, stride = 4}   strided: one scalar, and accesses become vector loads and stores
///   threadIdx.x / 16   {span = 16, stride = 0}   uniform within each run: two scalars
///   a[threadIdx.x]     {span = 0}                varying: one vector per part
///
/// Invariants:
/// - `span` is zero, or a power of two from `Gang::width` to `Gang::lane_count`.
/// - A shape constrains only the active lanes. The stride of a pointer is in bytes.
/// - Shapes form a lattice with varying at the bottom, and the analysis only moves a value's shape downward.
struct Shape {
  int span = 0;  ///< The number of lanes in a run, or zero for a varying value.
  std::int64_t stride = 0;
  int trailing_zeros = 0;  ///< The number of low bits that are known to be zero in every base.

  [[nodiscard]] bool is_varying() const { return span == 0; }
  [[nodiscard]] bool is_run_uniform() const { return span != 0 && stride == 0; }
  /// Returns the shape of the same values in runs of `new_span` lanes.
  [[nodiscard]] Shape narrow_span(int new_span) const;
  /// Returns the longest span within which the lanes differ only in their low `bit_count` bits.
  [[nodiscard]] int find_max_span(int bit_count) const;
  bool operator==(const Shape&) const = default;
};

/// Infers the shape of every value in a function, together with the linearization of its control flow.
class ShapeAnalysis {
 public:
  /// Whether to account for integer wraparound. Ignoring it gives an estimate that is unsafe for code generation.
  enum class Wrapping : std::uint8_t { Respected, Ignored };

  ShapeAnalysis(llvm::Function& function, const Analyses& analyses, Gang gang, Wrapping wrapping = Wrapping::Respected);

  [[nodiscard]] Shape get_shape(const llvm::Value* value) const;
  [[nodiscard]] bool is_uniform(const llvm::Value* value) const {
    return get_shape(value).is_run_uniform() && get_shape(value).span == gang_.lane_count;
  }
  [[nodiscard]] const Linearization& linearization() const { return linearization_; }

 private:
  [[nodiscard]] Shape infer_shape(const llvm::Instruction& instruction) const;
  [[nodiscard]] Shape infer_phi(const llvm::PHINode& phi) const;
  [[nodiscard]] Shape infer_call(const llvm::CallInst& call) const;
  [[nodiscard]] Shape infer_address(const llvm::GetElementPtrInst& address) const;
  [[nodiscard]] Shape infer_arithmetic(const llvm::Instruction& instruction) const;
  [[nodiscard]] Shape infer_comparison(const llvm::ICmpInst& comparison) const;
  [[nodiscard]] Shape infer_from_uniform_operands(const llvm::Instruction& instruction) const;
  bool propagate_shapes();

  Gang gang_;
  Wrapping wrapping_;
  const llvm::DataLayout& layout_;
  Linearization linearization_;
  llvm::DenseMap<const llvm::Value*, Shape> shapes_;
};

/// Distributes the extension of an index over additions and multiplications that cannot overflow, to expose its stride:
///   sext(i * 4 + 1)   =>   sext(i) * 4 + 1
void widen_indices(llvm::Function& function, const ShapeAnalysis& shapes);

}  // namespace kiln::spmd
