// Calls. A jit function is inlined. If it returns early, its body becomes a single-iteration loop exited by `break`.
#include <algorithm>

#include "frontend/builtins/builtins.h"
#include "frontend/elaborator.h"
#include "frontend/semantics/conversions.h"
#include "frontend/symbols.h"
#include "ir/build.h"
#include "ir/traverse.h"
#include "support/stated_limits.h"

namespace kiln::frontend {
namespace {

using namespace ir;

bool is_break(const Stmt& stmt) { return stmt.as<Jump>() != nullptr && *stmt.as<Jump>() == Jump::Break; }

bool may_break(const Stmt& stmt) {
  const auto* branch = stmt.as<If>();
  return is_break(stmt) || (branch != nullptr && (std::ranges::any_of(branch->then_block, may_break) ||
                                                  std::ranges::any_of(branch->else_block, may_break)));
}

bool always_breaks(const Block& block) {
  const If* last_branch = block.empty() ? nullptr : block.back().as<If>();
  if (last_branch != nullptr) return always_breaks(last_branch->then_block) && always_breaks(last_branch->else_block);
  return !block.empty() && is_break(block.back());
}

/// Rewrites the `break`s in the `body` of a single-iteration loop as branches. Returns nullopt if that is impossible.
///   if c: A; break        if c: A
///   B; break         =>   else: B
std::optional<Block> eliminate_breaks(const Block& body, int depth = 0) {
  const auto first_break = std::ranges::find_if(body, may_break);
  Block result(body.begin(), first_break);
  if (first_break == body.end() || is_break(*first_break)) return result;
  If branch = *first_break->as<If>();
  if (depth > limits::max_nesting_depth / 2 || (!always_breaks(branch.then_block) && !always_breaks(branch.else_block)))
    return std::nullopt;
  append_block(always_breaks(branch.then_block) ? branch.else_block : branch.then_block,
               Block(first_break + 1, body.end()));
  const auto then_block = eliminate_breaks(branch.then_block, depth + 1);
  const auto else_block = eliminate_breaks(branch.else_block, depth + 1);
  if (!then_block || !else_block) return std::nullopt;
  result.emplace_back(If{branch.condition, *then_block, *else_block}, (*first_break)->loc);
  return result;
}

}  // namespace

Value Elaborator::eval_call(const Node& node) {
  const Node& callee_node = node.children[0];
  Value callee = eval_expr(callee_node.kind == Node::Kind::Attribute ? callee_node.children[0] : callee_node);
  std::optional<Value> self;
  if (callee_node.kind == Node::Kind::Attribute) {
    if (callee.is_numeric()) self = callee;
    callee = self ? find_method(out_, *self, callee_node.text) : eval_attribute(callee, callee_node.text);
  }
  const std::size_t checkpoint = out_.get_checkpoint();
  const std::span<const Node> argument_nodes = std::span(node.children).subspan(1);
  const auto is_keyword = [](const Node& argument_node) { return argument_node.kind == Node::Kind::Keyword; };
  const auto keyword_nodes = argument_nodes.last(std::ranges::count_if(argument_nodes, is_keyword));
  if (!std::ranges::all_of(keyword_nodes, is_keyword)) out_.throw_error("syntax", "keyword arguments must come last");

  CallArguments arguments{eval_items(argument_nodes), {}};
  std::vector<Value>& positional = arguments.positional;
  for (std::size_t i = 0; i < keyword_nodes.size(); ++i) {
    arguments.keywords.emplace_back(keyword_nodes[i].text, positional[positional.size() - keyword_nodes.size() + i]);
  }
  positional.resize(positional.size() - keyword_nodes.size());
  if (self) {
    out_.snapshot_at_checkpoint(checkpoint, *self);
    positional.insert(positional.begin(), *self);
  }
  return call_value(callee, std::move(arguments));
}

Value Elaborator::call_value(const Value& callee, CallArguments arguments) {
  if (const auto* function = callee.as<Constant::Function>()) return inline_call(*function, arguments);
  if (const auto* symbol = callee.as<Symbol>()) {
    const Value resolved_value = resolve_constant(*symbol, {}, nullptr);
    if (!resolved_value.is<Symbol>()) return call_value(resolved_value, std::move(arguments));
    return call_builtin(out_, resolved_value.as<Symbol>()->path, std::move(arguments));
  }
  if (is_extern(callee)) return call_extern(out_, callee, arguments);
  if (!callee.is<DType>()) out_.throw_error("wrong-type", "a kernel cannot call {}", describe_value(callee));
  arguments.positional.push_back(callee);
  return call_builtin(out_, "kiln.number", std::move(arguments));
}

Value Elaborator::inline_call(const Constant::Function& callee, const CallArguments& arguments) {
  const std::string& name = callee->function.name;
  int depth = 0;
  for (const Frame* frame = frame_; frame != nullptr; frame = frame->caller) ++depth;
  if (depth >= limits::max_nesting_depth) {
    out_.throw_error("nesting-too-deep",
                     "calls are nested more than {} deep; recursion must end by a compile-time condition",
                     limits::max_nesting_depth);
  }
  if (std::ranges::count(visited_functions, callee) == 0) visited_functions.push_back(callee);
  std::vector<Parameter> parameters = callee->parameters;
  for (Parameter& parameter : parameters) {
    // A default list may have been mutated since the callee was parsed.
    if (auto current_default = callee->scope->get_default_value(parameter.name))
      parameter.default_value = std::move(current_default);
  }
  const std::vector<Value> values = bind_arguments(out_, name, parameters, arguments);
  Frame frame{callee.get(), callee->file, callee->scope.get(), frame_};
  const SourceLoc call_site = out_.loc;
  frame_ = &frame;
  try {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::string& parameter = callee->parameters[i].name;
      const Declaration& declaration = callee->declarations[i];
      if (declaration.kind == Declaration::Kind::Array) check_declared(parameter, declaration, values[i]);
      const bool keeps_name = callee->is_library && values[i].is<View>();
      frame.env[parameter] = keeps_name ? values[i] : out_.bind_to_name(values[i], parameter);
    }
    Value result = exec_callee();
    frame_ = frame.caller;
    return result;
  } catch (const CompileError& error) {
    frame_ = frame.caller;
    constexpr std::size_t max_note_count = 4;
    Diagnostic diagnostic = error.diagnostic();
    if (callee->is_library || diagnostic.notes.size() >= max_note_count) throw;
    diagnostic.notes.push_back(make_remark(call_site, fmt::format("`{}` is called here", name)));
    throw CompileError(std::move(diagnostic));
  }
}

Value Elaborator::exec_callee() {
  const std::uint64_t first_inner_id = allocate_unique_id();
  Block body = out_.capture_block([&] {
    if (exec_suite(frame_->definition->function.body) == Completion::FallsThrough) exec_return(None());
  });
  const bool has_single_final_return = frame_->return_paths.size() == 1 && !frame_->returned_flag &&
                                       std::ranges::count_if(body, may_break) == 1 && is_break(body.back());
  if (has_single_final_return) {
    body.erase(body.end() - 2, body.end());
    out_.emit_stmt(body);
    return frame_->return_paths[0].values[""];
  }
  Value result = merge_paths(frame_->return_paths, first_inner_id)[""];
  if (frame_->returned_flag) out_.emit_stmt(Let{frame_->returned_flag, boolean(false)});
  out_.emit_stmt(eliminate_breaks(body).value_or(Block{Stmt(Loop{body}, out_.loc)}));
  return result;
}

Elaborator::Completion Elaborator::exec_return(const Value& value) {
  if (frame_->caller == nullptr) {
    if (!value.is<None>() && !(value.is_numeric() && get_value_shape(value).empty())) {
      out_.throw_error("unsupported-syntax", "a launched kernel cannot return {}; write it to an array argument",
                       describe_value(value));
    }
    if (!frame_->return_paths.empty() && value.is<None>() != !out_.result_buffer)
      out_.throw_error("type-changes", "this function returns a number on some paths and nothing on others");
    if (!value.is<None>()) out_.emit_result(to_numeric(out_, value));
    frame_->return_paths.emplace_back();
    out_.emit_stmt(Jump::Return);
    return Completion::Exits;
  }
  frame_->return_paths.push_back({{{"", value}}, &out_.emit_placeholder()});
  bool is_in_loop = false;
  for (LoopContext& loop : frame_->loops) is_in_loop |= loop.has_return = loop.carried_names != nullptr;
  if (is_in_loop) {
    if (!frame_->returned_flag) frame_->returned_flag = Var("returned", DType::Bool);
    out_.emit_stmt(Assign{frame_->returned_flag, boolean(true)});
  }
  out_.emit_stmt(Jump::Break);
  return Completion::Exits;
}

void Elaborator::elaborate_kernel(const Constant::Function& kernel, Env parameters, Env extents) {
  visited_functions.push_back(kernel);
  Frame frame{kernel.get(), kernel->file, kernel->scope.get(), nullptr, std::move(parameters), std::move(extents)};
  frame_ = &frame;
  if (exec_suite(kernel->function.body) == Completion::FallsThrough && out_.result_buffer) exec_return(None());
  frame_ = nullptr;
}

}  // namespace kiln::frontend
