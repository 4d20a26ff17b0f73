// The IR of a kernel: its parameters, body and options.
#pragma once

#include "ir/stmt.h"

namespace kiln::ir {

enum class ParamRole : std::uint8_t {
  Input,
  Output,  ///< Zero-initialized if the kernel reads it.
  InOut,
};

struct ArrayParam {
  Buffer buffer;
  Shape shape;  ///< Literals, or variables bound to the argument's extents. Repeated variables must be equal.
  ParamRole role = ParamRole::InOut;
  bool is_flat = false;  ///< A `GlobalAddress`: a contiguous argument of any rank, viewed as one axis.

  bool is_address_taken = false;  ///< A linked function receives a pointer into it, so it must be row-major.

  // Lowering sets the following fields for one specific argument layout.
  bool is_shared_memory = false;       ///< Allocated in the block's shared memory instead of passed as an argument.
  std::optional<int> contiguous_axis;  ///< The axis along which elements are adjacent.
  bool is_misaligned = false;  ///< The address or a stride is not a multiple of the element size. Strides are in bytes.
  bool is_aligned = false;     ///< Its address is a multiple of 16 bytes.
  std::vector<Expr> strides;
};

struct ScalarParam {
  Var var;
  bool is_weak = false;
};

/// A parameter whose value is folded into the body. It stays in the signature so that call arguments do not change.
struct ConstantParam {
  std::string text;  ///< The value in kernel language.
};

struct Param {
  std::string name;
  std::variant<ArrayParam, ScalarParam, ConstantParam> kind;
  SourceLoc loc;
  bool is_keyword_only = false;
  std::optional<Constant> default_value;  ///< A number, or None for an optional constant parameter.

  [[nodiscard]] const ArrayParam* as_array() const { return std::get_if<ArrayParam>(&kind); }
  [[nodiscard]] const ScalarParam* as_scalar() const { return std::get_if<ScalarParam>(&kind); }
};

/// A type-checked kernel: the unit that schedules and passes transform. `body` runs once for each block of the grid,
/// in any order. `to_string` prints it as kernel language:
///
///   def scale(x: kiln.Var[("n",), "float32", "inout"], factor: float):     # an ArrayParam and a ScalarParam
///       for i in range(x.shape[0]):                                        # body
///           x[i] *= kiln.number(factor, "float32")
///
/// Invariants (ir/verifier.h has the checks):
///  - The only free variables and buffers of `body` are the parameters, their extents and strides, and `result_buffer`.
///  - Calls to other kernel-language functions are already inlined, and every dtype and rank is known.
///  - A copy shares its immutable statements with the original, so copying is cheap.
struct Function {
  std::string name;
  std::vector<Param> params;
  Block body;
  bool reuse_alloc = true;
  bool is_flattened = false;  ///< Every access has one index: an offset from the buffer's start.
  SourceLoc loc;
  bool is_for_cuda = false;  ///< Its grid is within CUDA's limits.
  bool auto_schedule = true;
  int num_warps = 0;  ///< Warps per block for tile operations on a GPU, or zero to let Kiln choose.
  /// The function before scheduling. Primitives assume distinct arguments, so this runs if two are the same view.
  std::shared_ptr<const Function> unscheduled_function;
  /// Conditions on the parameters that the body assumes. The generated code must test them on entry.
  std::vector<Expr> preconditions;
  bool uses_threads = false;  ///< `body` runs once for each thread of each block.
  /// Set for a function that returns a scalar, which can be linked but not launched. Stored to before each `Return`.
  Buffer result_buffer;
  /// Pairs of indices into `params`. A launch is rejected if the two arrays overlap, even as the identical view.
  std::vector<std::pair<std::size_t, std::size_t>> disjoint_params;
};

}  // namespace kiln::ir
