// Manual scheduling of a function's loops. docs/schedules.md has an example of each primitive.
//
//   kiln::Schedule s(kernel.specialize(arguments));
//   const auto [outer, inner] = s.split("i", 32);
//   s.parallelize(outer);
//   s.func()(x, y);
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kiln/device.h"
#include "kiln/kernel.h"

namespace kiln {

/// Refers to a loop by its label, by its index variable if that is unique, or by a handle that a primitive returned.
struct LoopRef {
  std::string name;
  std::optional<std::uint64_t> id;

  LoopRef(std::string identifier, std::optional<std::uint64_t> unique_id = std::nullopt)
      : name(std::move(identifier)), id(unique_id) {}
  LoopRef(const char* identifier) : name(identifier) {}
};

/// Refers to a tensor by name or by handle. In a handle, `axis` lists the loops that compute the tensor.
struct TensorRef {
  std::string name;
  std::optional<std::uint64_t> id;
  std::vector<LoopRef> axis;

  TensorRef(std::string identifier) : name(std::move(identifier)) {}
  TensorRef(const char* identifier) : name(identifier) {}
};

/// A sequence of loop transformations (primitives) on a function. Each primitive either preserves the function's
/// semantics, or throws ScheduleError and changes nothing. A copy of a schedule is independent of the original.
class Schedule {
 public:
  using LoopPair = std::pair<LoopRef, LoopRef>;

  /// Starts a schedule of `func`, which is not modified.
  explicit Schedule(const Func& func);
  /// Starts a schedule of `kernel`, whose parameters must all have declared types.
  explicit Schedule(const Kernel& kernel) : Schedule(kernel.specialize_as_declared()) {}

  /// Splits `loop` into an outer loop and an inner loop of `factor` iterations, and returns both.
  LoopPair split(const LoopRef& loop, std::int64_t factor);
  /// Permutes nested `loops` into the listed order, outermost first.
  void reorder(const std::vector<LoopRef>& loops);
  /// Collapses the perfectly nested loops `outer` and `inner` into one loop, and returns it.
  LoopRef merge(const LoopRef& outer, const LoopRef& inner);
  /// Splits the body of `loop` into two loops, and returns both. The first ends with `after`, which is a loop or a
  /// labeled statement in the body.
  LoopPair fission(const LoopRef& loop, const LoopRef& after);
  /// Fuses the adjacent loops `first` and `second` into one loop, and returns it.
  LoopRef fuse(const LoopRef& first, const LoopRef& second);
  /// Replaces `loop`, whose trip count must have a constant bound, by one copy of its body per iteration.
  void unroll(const LoopRef& loop);
  /// Runs the iterations of `loop` in SIMD lanes.
  void vectorize(const LoopRef& loop);
  /// Peels the boundary iterations of `loop` into separate loops, so that the others need no conditions or clamps.
  void separate_tail(const LoopRef& loop);
  /// Software-pipelines `loop` with a depth of `stages`.
  void pipeline(const LoopRef& loop, std::int64_t stages);
  /// Runs the iterations of `loop` in parallel. `where` is the binding: "cpu", "blockIdx.x", "threadIdx.y" and so on.
  void parallelize(const LoopRef& loop, const std::string& where = "cpu");
  /// Groups the iterations of `loop` by the kernel-language expression `key`. Returns the loops over the groups and
  /// over their members.
  LoopPair group_by(const LoopRef& loop, const std::string& key);
  /// Replaces a nest of three loops at or inside `loop` by a matmul.
  void as_matmul(const LoopRef& loop);
  /// Maps `loop` to the accelerator instruction `name`: "dma_copy", "alu" or "gemm".
  void pragma(const LoopRef& loop, const std::string& name);

  /// Copies the part of `tensor` that each iteration of `loop` accesses to a buffer in `scope`, and returns the buffer.
  TensorRef cache(const TensorRef& tensor, const LoopRef& loop, const std::string& scope = "local");
  /// Accumulates the updates to `tensor` inside `loop` in a buffer in `scope`, and returns the buffer.
  TensorRef cache_reduction(const TensorRef& tensor, const LoopRef& loop, const std::string& scope = "local");
  /// Moves the computation of `tensor` into `loop`, where each iteration computes the elements that it reads.
  void compute_at(const TensorRef& tensor, const LoopRef& loop);
  /// Replaces each read of `tensor` by the expression that computes the element.
  void inline_tensor(const TensorRef& tensor);
  /// Allocates `tensor` in the memory `scope`, such as "shared" or "local".
  void set_scope(const TensorRef& tensor, const std::string& scope);
  /// Changes the layout of `tensor` by splitting `axis` into two axes, the inner one of extent `factor`.
  void var_split(const TensorRef& tensor, int axis, std::int64_t factor);
  /// Changes the layout of `tensor` by permuting its axes into the order `axes`.
  void var_reorder(const TensorRef& tensor, const std::vector<int>& axes);

  /// Applies the automatic schedule of an ordinary launch on `target`, for the layout the function was specialized on.
  void auto_schedule(const Device& target = Device::current());

  /// Applies all primitives in `script`, such as `outer, inner = s.split("i", 32)`, or none if one fails. The script
  /// may refer to `tensors` by name, as in `y.axis[0]`.
  void apply(SourceText script, const std::vector<TensorRef>& tensors = {});

  /// Returns the current program as kernel language.
  [[nodiscard]] std::string text() const;
  /// Returns the scheduled function. Throws ScheduleError if loops of constant extent exceed a launch limit.
  [[nodiscard]] Func func() const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace kiln
