// IR statements.
#pragma once

#include "ir/expr.h"

namespace kiln::ir {

struct StmtNode;

/// A reference-counted handle to an immutable statement node and its source location. `StmtKind` lists the node types.
///
///   Block body{Store{make_unchecked_access(y, {i}), load(x, {i})}};              // y[i] = x[i]
///   const Stmt loop(make_range_loop(i, n, body, LoopKind::Serial), loc);
///   if (const For* node = loop.as<For>()) { ... }
///
/// Invariants:
///  - A handle is never null and its node is never modified. A rewrite builds new nodes.
///  - A declared variable or buffer is in scope until the end of the enclosing `Block`; a loop index, in the loop body.
///  - A variable or buffer is not redeclared while it is in scope. `Cloner` renames the declarations of copied code.
///  - Control flow is structured: `For`, `Loop` and `If` own their blocks, and `Jump` is the only early exit.
class Stmt {
 public:
  template <class Node>
    requires(!std::is_same_v<Node, Stmt>)
  Stmt(Node node, SourceLoc loc = {});

  const StmtNode* operator->() const { return node_.get(); }
  template <class Node>
  [[nodiscard]] const Node* as() const;

 private:
  std::shared_ptr<const StmtNode> node_;
};

using Block = std::vector<Stmt>;

/// The storage that bufferization chose for a tile variable.
enum class Placement : std::uint8_t {
  Stored,         ///< Stored in a buffer whose layout the target chooses.
  Uninitialized,  ///< Like `Stored`, but assigned before it is read, so the initial value need not be stored.
  Recomputed,     ///< No storage: each use recomputes the elements. Its inputs do not change before the last use.
};

/// Declares `var` with the initial `value`.
struct Let {
  Var var;
  Expr value;
  Placement placement = Placement::Stored;
};

/// Assigns a new `value` of the same type to a variable declared by `Let`.
struct Assign {
  Var var;
  Expr value;
};

/// The memory space that GPU lowering assigns to a buffer that is visible to all threads of a block.
enum class MemorySpace : std::uint8_t {
  Any,
  Registers,        ///< Each thread holds its elements of the tile in private registers.
  Shared,           ///< Shared memory.
  PipelinedShared,  ///< Shared memory whose barriers are already inserted.
};

/// A row-major local buffer.
struct Allocate {
  Buffer buffer;
  Shape shape;
  bool is_zeroed = true;             ///< False when every element is written before it is read.
  std::optional<int> scratch_index;  ///< Index of the scratch allocation from buffer planning. Nullopt for the stack.
  std::string scope;                 ///< One of `scope_names`, or empty to let the target choose.
  /// Set for `kiln.shared`: one uninitialized buffer for all threads of a block, declared at the start of the function.
  /// If its shape is not constant, it is a view of the launch's dynamic shared memory.
  bool is_block_shared = false;
  MemorySpace memory_space = MemorySpace::Any;
};

/// Declares `buffer` as a row-major view of the start of `buffer->base`, which is contiguous and large enough.
struct Alias {
  Buffer buffer;
  Shape shape;
};

/// Writes `value`, a scalar or a tile of the access's shape. For duplicate indices, the last in row-major order wins.
struct Store {
  Access destination;
  Expr value;
  bool is_streaming = false;        ///< Full vectors are aligned and should use non-temporal stores.
  bool has_lane_conflicts = false;  ///< Vector lanes may update the same element, so they are serialized.
  std::optional<Op> reduction_op;   ///< Set if GPU threads may update private copies and combine them with this.
};

/// Evaluates `value`, then writes it to `destination`. With `offsets`, it is written there and clipped to the region.
struct CopyOut {
  Region destination;
  std::vector<Expr> offsets;
  Expr value;
};

enum class AtomicOp : std::uint8_t { Add, Max, Min, Exchange, CompareExchange };

/// Updates each accessed element atomically. Declares `old_value` as its previous value, or zero where masked off.
struct Atomic {
  AtomicOp op;
  Var old_value;
  Access destination;
  Expr value;
  Expr expected_value;  ///< For CompareExchange, which compares bits.
};

enum class LoopKind : std::uint8_t {
  Serial,
  Overlapping,  ///< `parallel=True`: no iteration accesses an argument element that another one writes.
  Independent,  ///< `independent=True`: that holds for all memory, so iterations may run in any order.
  Reduction,    ///< Independent except for variables updated as `v = op(v, x)`. A sum may be read after its update.
  Threads,      ///< Independent, and distributed over CPU cores.
};

/// The hardware index that a schedule binds a loop's iterations to.
enum class Binding : std::uint8_t { None, Cpu, BlockX, BlockY, BlockZ, ThreadX, ThreadY, ThreadZ };

/// The role that GPU lowering assigns to a loop.
enum class LoopRole : std::uint8_t {
  None,
  Unrolled,
  ThreadIndex,  ///< The loop index is the thread index, and every thread of the block runs one iteration.
  // The remaining roles are axes of a perfect loop nest whose iterations are distributed over the threads of a block.
  Tile,
  MatmulReduction,  ///< The reduction axis of a matmul.
  Tf32MatmulReduction,
  AsyncCopy,
};

/// Runs `body` for `index` in Python's `range(begin, end, step)`. The three are read once; `step` is not zero.
struct For {
  Var index;
  Expr begin, end, step;
  Block body;
  LoopKind kind = LoopKind::Serial;
  int pipeline_stages = 1;  ///< The requested software pipeline depth.
  std::string label;
  bool is_vectorized = false;  ///< Iterations run in SIMD lanes. Requires `step` to be 1.
  Expr cycles_per_iteration;   ///< A cost estimate, set for `LoopKind::Threads`.
  Binding binding = Binding::None;
  std::string pragma;  ///< One of `pragma_names`, or empty.
  LoopRole role = LoopRole::None;
};

/// Repeats `body` until a `Jump` exits the loop.
struct Loop {
  Block body;
};

struct If {
  Expr condition;
  Block then_block, else_block;
};

/// `Return` ends the current block of the grid. After the grid is lowered to a loop, it ends that loop's iteration.
enum class Jump : std::uint8_t { Break, Continue, Return };

/// Text interleaved with run-time values. `fragments` has one more entry than `values`.
struct Message {
  std::vector<std::string> fragments{""};
  std::vector<Expr> values;

  Message& operator<<(std::string_view suffix) {
    fragments.back() += suffix;
    return *this;
  }
  Message& operator<<(Expr value) {
    values.push_back(std::move(value));
    fragments.emplace_back();
    return *this;
  }
};

/// Raises a run-time error unless every element of `condition` is true. A tile in `message` has the shape of
/// `condition`, and its element at the first failing index is reported.
struct Assert {
  Expr condition;
  Message message;
  std::string kind = "assertion-failed";  ///< The diagnostic kind. Empty to stop without reporting an error.
};

struct Print {
  /// Instrumentation events, which lowering adds for the checker instead of output. For an access, the message values
  /// are the address, the stored value and the indices, and the text is the array name. For a loop, the value is the
  /// loop index and the text is its name.
  enum class Event : std::uint8_t { None, Write, Read, Atomic, EnterLoop, Iteration, LeaveLoop };

  Message message;
  Event event = Event::None;
};

/// Evaluates a `Call` for its side effects.
struct Evaluate {
  Expr call;
};

/// A collective operation with CUDA's semantics. Every thread of the warp, block or grid that has not returned
/// participates.
enum class Primitive : std::uint8_t {
  SyncThreads,
  SyncWarp,
  SyncGrid,
  Shuffle,  ///< (value, lane)
  ShuffleUp,
  ShuffleDown,
  ShuffleXor,
  Ballot,  ///< (flag)
  WarpAny,
  WarpAll,
  Extern,  ///< A call to a linked function. Pointer arguments are `Address` nodes.
           // Only lowering passes create the remaining primitives.
  SyncCluster,
  ReduceBlock,  ///< <operation, a bit for each reduced axis, the block's three extents>(value)
};

/// Runs an operation that is opaque to the IR, once per element if the operands are tiles.
struct Invoke {
  Primitive primitive;
  Var result;  ///< Optional.
  std::vector<Expr> operands;
  std::string name;                      ///< The function name, for `Primitive::Extern`.
  std::vector<Buffer> accessed_buffers;  ///< Buffers that other threads may read or write during the operation.
  std::vector<Immediate> immediates;
};

using StmtKind = std::variant<Let, Assign, Allocate, Alias, Store, CopyOut, Atomic, For, Loop, If, Jump, Assert, Print,
                              Evaluate, Invoke>;

struct StmtNode {
  StmtKind kind;
  SourceLoc loc;
};

template <class Node>
  requires(!std::is_same_v<Node, Stmt>)
Stmt::Stmt(Node node, SourceLoc loc)
    : node_(std::make_shared<const StmtNode>(StmtNode{std::move(node), std::move(loc)})) {}

template <class Node>
const Node* Stmt::as() const {
  return std::get_if<Node>(&node_->kind);
}

inline void append_block(Block& block, const Block& stmts) { block.insert(block.end(), stmts.begin(), stmts.end()); }

}  // namespace kiln::ir
