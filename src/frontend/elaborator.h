// The syntax tree walker. It is implemented in expressions.cpp, statements.cpp, control_flow.cpp and calls.cpp.
#pragma once

#include <map>

#include "frontend/merge.h"
#include "frontend/semantics/call_arguments.h"
#include "frontend/semantics/definition.h"

namespace kiln::frontend {

class Elaborator {
 public:
  using Env = std::map<std::string, Value>;

  explicit Elaborator(Emitter& out) : out_(out) {}

  /// Emits the body of the launched `kernel`. `extents` maps the extent names in its declarations to their values.
  void elaborate_kernel(const Constant::Function& kernel, Env parameters, Env extents);
  /// Evaluates the expression `node` outside any function. `names` shadow the names of `scope`.
  Value evaluate_standalone(const syntax::Node& node, const std::shared_ptr<const SourceFile>& file, Scope& scope,
                            Env names = {});

  /// The kernel and every function that was inlined into it.
  std::vector<Constant::Function> visited_functions;

 private:
  using Node = syntax::Node;
  using Statement = syntax::Statement;

  /// One control-flow path into a merge point: the incoming values, and the block that receives their assignments.
  struct IncomingPath {
    Env values;
    ir::Block* moves;
  };
  using MergeVariableMap = std::map<std::string, MergeVariable>;

  /// How a statement completes. `Breaks` and `Continues` occur only in an unrolled loop over a list.
  enum class Completion : std::uint8_t { FallsThrough, Exits, Breaks, Continues };

  struct LoopContext {
    const syntax::Names* carried_names;  ///< Null if the loop is unrolled.
    int control_depth;
    std::vector<IncomingPath> paths;
    bool has_break = false;
    bool has_return = false;
  };

  struct Frame {
    const Definition* definition;
    std::shared_ptr<const SourceFile> file;
    Scope* scope;
    Frame* caller;
    Env env, extents;
    std::vector<LoopContext> loops;
    int control_depth = 0;  ///< The number of enclosing run-time loops and branches.
    std::vector<IncomingPath> return_paths;
    ir::Var returned_flag;  ///< Set by a `return` inside a loop.
    /// The types that Python numbers were promoted to in each loop. Without this cache, re-checking nested loops
    /// would take time exponential in their depth.
    std::map<std::pair<std::size_t, std::string>, Value> carried_type_cache;
  };

  /// Sets the current source location to `offset` for its lifetime, and enforces the recursion limit.
  class NodeScope {
   public:
    NodeScope(Elaborator& elaborator, std::size_t offset);
    ~NodeScope();
    NodeScope(const NodeScope&) = delete;
    NodeScope& operator=(const NodeScope&) = delete;

   private:
    Elaborator& elaborator_;
    SourceLoc saved_loc_;
  };

  /// Returns the `Env` key of the flag for `name`. A name that only some paths bind has such a flag: a run-time bool
  /// that is true if the executed path bound it.
  static std::string get_bound_flag_name(const std::string& name) { return name + "?"; }

  using Thunk = std::function<Value()>;

  // expressions.cpp
  Value eval_expr(const Node& node);
  Value eval_leaf(const Node& node);
  Value eval_compound(const Node& node);
  std::vector<Value> eval_in_order(std::span<const Node> nodes);
  std::vector<Value> eval_items(std::span<const Node> nodes);
  ir::Expr eval_condition(const Node& node);
  Value eval_name(const std::string& name);
  Value eval_attribute(const Value& object, const std::string& name);
  Value eval_logical(const Node& node);
  Value eval_comparisons(const Value& left, std::span<const Node> remaining_operands);
  Value eval_comprehension(const Node& node);
  Value resolve_constant(const Constant& constant, std::vector<std::string> path, Scope* scope);

  // statements.cpp
  Completion exec_suite(const syntax::Suite& suite);
  Completion exec_statement(const Statement& statement);
  void assign_target(const Node& target, const Value& value);
  void exec_update(const Statement& statement);
  void check_list_is_unshared(const Statement& update, const List& list) const;
  void exec_declare(const Statement& statement);
  void exec_assert(const Statement& statement);
  void check_declared(const std::string& name, const Declaration& declaration, const Value& value);

  // control_flow.cpp
  Value eval_conditional(const ir::Expr& condition, const Thunk& eval_true, const Thunk& eval_false);
  Completion exec_if(const Statement& statement);
  Completion exec_for(const Statement& statement);
  Completion exec_unrolled(const Statement& statement, const std::vector<Value>& items);
  Completion exec_loop(const Statement& statement, const Iterable* iteration);
  MergeVariableMap make_loop_variables(const Statement& loop, std::uint64_t first_inner_id);
  bool widen_loop_variables(MergeVariableMap& merge_variables, const std::vector<IncomingPath>& paths,
                            std::uint64_t first_inner_id, Env& initial_values);
  void exec_loop_body(const Statement& loop, const Iterable* iteration, const ir::Var& index);
  Completion exec_jump(ir::Jump jump);
  IncomingPath make_incoming_path(const syntax::Names& names);
  Env merge_paths(const std::vector<IncomingPath>& paths, std::uint64_t first_inner_id);
  void emit_path_moves(const MergeVariableMap& merge_variables, const std::vector<IncomingPath>& paths);

  // calls.cpp
  Value eval_call(const Node& node);
  Value call_value(const Value& callee, CallArguments arguments);
  Value inline_call(const Constant::Function& callee, const CallArguments& arguments);
  Value exec_callee();
  Completion exec_return(const Value& value);

  Emitter& out_;
  Frame* frame_ = nullptr;
  int recursion_depth_ = 0;
};

}  // namespace kiln::frontend
