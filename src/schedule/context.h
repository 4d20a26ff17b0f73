// The context in which a scheduling primitive is applied, and how a primitive reports an error.
#pragma once

#include <utility>

#include "analysis/dependences.h"
#include "analysis/ranges.h"
#include "support/text.h"

namespace kiln::schedule {

/// The facts that hold at one program point, which a primitive needs to check legality and to simplify bounds.
///
/// For example, at `S` in `for i in range(n): S`, `loops` holds the loop over `i` and `ranges` proves `0 <= i < n`.
/// `shapes` has every array parameter and every local tensor declared so far. A context refers to its function, ranges
/// and loops, so it must not outlive the `Walker` that created it.
struct Context {
  const ir::Function& function;
  analysis::RangeAnalysis& ranges;  ///< The ranges that hold immediately before the current statement.
  std::unordered_map<ir::Buffer, ir::Shape> shapes;
  std::vector<const ir::For*> loops;  ///< The enclosing loops, outermost first.

  /// Returns the axis along which the elements of `buffer` are contiguous, or nullopt if there is none.
  [[nodiscard]] std::optional<int> get_contiguous_axis(const ir::Buffer& buffer, std::size_t rank) const;
  /// Adds to `shapes` the tensor that `stmt` declares, if any.
  void record_shape(const ir::Stmt& stmt);
};

/// A rewriter that maintains a `Context`. It passes each statement to `transform_stmt`.
class Walker : public analysis::RangeRewriter {
 public:
  explicit Walker(const ir::Function& function);
  /// Creates a walker for `code`, at whose start `outer_context` holds.
  Walker(const Context& outer_context, const ir::Block& code);

  [[nodiscard]] const Context& get_context() const { return context; }
  ir::Block rewrite_function() { return visit_block(context.function.body); }
  void visit_stmt(const ir::Stmt& stmt, ir::Block& out) final;

 protected:
  virtual void transform_stmt(const ir::Stmt& stmt, ir::Block& out) { out.push_back(visit_children(stmt)); }
  /// Returns `stmt` with its operands and nested blocks rewritten.
  ir::Stmt visit_children(const ir::Stmt& stmt);

  Context context;
};

/// Finds the first statement of `code` that satisfies `is_target`. Replaces it and the remainder of its block by the
/// result of calling `transform` on them.
ir::Block edit_block(const Context& outer_context, const ir::Block& code,
                     const std::function<bool(const ir::Stmt&)>& is_target,
                     const std::function<ir::Block(Context&, const ir::Block&)>& transform);

/// Throws a ScheduleError that reads "cannot `action`: `reason`". An example of `action` is "split loop `i`".
[[noreturn]] void reject(const SourceLoc& loc, std::string_view action, std::string_view reason);
[[noreturn]] void reject(const SourceLoc& loc, std::string_view action, const analysis::Dependence& conflict);

/// Returns the result of calling `primitive`, or nullopt if it throws a ScheduleError.
template <class Primitive>
auto try_primitive(const Primitive& primitive) -> std::optional<decltype(primitive())> {
  try {
    return primitive();
  } catch (const ScheduleError&) {
    return std::nullopt;
  }
}

}  // namespace kiln::schedule
