// The interpreter for schedule scripts, which the command line and the C API use.
#include <map>
#include <utility>

#include "frontend/syntax/lexer.h"
#include "frontend/syntax/parser.h"
#include "kiln/schedule.h"
#include "support/binding.h"
#include "support/large_stack.h"
#include "support/text.h"

namespace kiln {
namespace {

using syntax::Node;

struct ScriptValue {
  using List = std::vector<ScriptValue>;
  std::variant<std::monostate, std::int64_t, std::string, LoopRef, TensorRef, List> kind;
  SourceLoc loc;

  template <class T>
  [[nodiscard]] const T& require_kind(std::string_view description) const {
    if (!std::holds_alternative<T>(kind))
      throw_error<ScheduleError>(loc, "wrong-type", "this value must be {}", description);
    return std::get<T>(kind);
  }

  template <class T>
  [[nodiscard]] T as() const {
    if constexpr (std::is_integral_v<T>) {
      const auto number = require_kind<std::int64_t>("an integer");
      if (!std::in_range<T>(number))
        throw_error<ScheduleError>(loc, "wrong-type", "the integer {} is out of range", number);
      return static_cast<T>(number);
    } else if constexpr (std::is_same_v<T, std::string>) {
      return require_kind<T>("a string");
    } else if constexpr (std::is_same_v<T, Device>) {
      return Device(as<std::string>());
    } else if constexpr (requires { typename T::value_type; }) {
      T items;
      for (const ScriptValue& item : require_kind<List>("a list")) items.push_back(item.as<typename T::value_type>());
      return items;
    } else {
      const auto* name = std::get_if<std::string>(&kind);
      return name != nullptr ? T(*name) : require_kind<T>(std::is_same_v<T, LoopRef> ? "a loop" : "a tensor");
    }
  }
};

ScriptValue to_script_value(const Schedule::LoopPair& loops) {
  return {ScriptValue::List{{loops.first}, {loops.second}}};
}
ScriptValue to_script_value(const auto& handle) { return {handle}; }

struct ScriptPrimitive {
  std::vector<Parameter> parameters;
  std::function<ScriptValue(Schedule&, const ScriptValue::List&)> invoke;
};

/// Wraps `method` for scripts. If `last_default` is not empty, it is the default of the last parameter.
template <class Result, class... Types>
ScriptPrimitive bind_primitive(Result (Schedule::*method)(Types...), std::vector<Parameter> parameters,
                               const std::string& last_default = "") {
  if (!last_default.empty()) parameters.back().default_value = last_default;
  return {std::move(parameters), [method](Schedule& schedule, const ScriptValue::List& arguments) {
            return [&]<std::size_t... I>(std::index_sequence<I...>) {
              const auto call_method = [&] {
                return (schedule.*method)(arguments[I].template as<std::decay_t<Types>>()...);
              };
              if constexpr (std::is_void_v<Result>) {
                return call_method(), ScriptValue();
              } else {
                return to_script_value(call_method());
              }
            }(std::index_sequence_for<Types...>());
          }};
}

std::map<std::string, ScriptPrimitive> make_primitive_table() {
  const Parameter loop{"loop"};
  const Parameter tensor{"tensor"};
  return {
      {"split", bind_primitive(&Schedule::split, {loop, {"factor"}})},
      {"reorder", bind_primitive(&Schedule::reorder, {{"loops"}})},
      {"merge", bind_primitive(&Schedule::merge, {{"outer"}, {"inner"}})},
      {"fission", bind_primitive(&Schedule::fission, {loop, {"after"}})},
      {"fuse", bind_primitive(&Schedule::fuse, {{"first"}, {"second"}})},
      {"unroll", bind_primitive(&Schedule::unroll, {loop})},
      {"vectorize", bind_primitive(&Schedule::vectorize, {loop})},
      {"separate_tail", bind_primitive(&Schedule::separate_tail, {loop})},
      {"pipeline", bind_primitive(&Schedule::pipeline, {loop, {"stages"}})},
      {"parallelize", bind_primitive(&Schedule::parallelize, {loop, {"where"}}, "cpu")},
      {"group_by", bind_primitive(&Schedule::group_by, {loop, {"key"}})},
      {"as_matmul", bind_primitive(&Schedule::as_matmul, {loop})},
      {"pragma", bind_primitive(&Schedule::pragma, {loop, {"name"}})},
      {"cache", bind_primitive(&Schedule::cache, {tensor, loop, {"scope"}}, "local")},
      {"cache_reduction", bind_primitive(&Schedule::cache_reduction, {tensor, loop, {"scope"}}, "local")},
      {"compute_at", bind_primitive(&Schedule::compute_at, {tensor, loop})},
      {"inline", bind_primitive(&Schedule::inline_tensor, {tensor})},
      {"set_scope", bind_primitive(&Schedule::set_scope, {tensor, {"scope"}})},
      {"var_split", bind_primitive(&Schedule::var_split, {tensor, {"axis"}, {"factor"}})},
      {"var_reorder", bind_primitive(&Schedule::var_reorder, {tensor, {"axes"}})},
      {"auto_schedule", bind_primitive(&Schedule::auto_schedule, {{"target"}}, std::string(Device::current().name()))}};
}

class ScriptInterpreter {
 public:
  ScriptInterpreter(Schedule& schedule, SourceText source, const std::vector<TensorRef>& tensors)
      : schedule_(schedule), file_(syntax::make_source_file(std::move(source))) {
    for (const TensorRef& tensor : tensors) names_[tensor.name] = {tensor};
  }

  void run_script() {
    const syntax::Module items = syntax::parse_module(file_);
    for (const syntax::TopLevelItem& item : items) {
      if (item.error) std::rethrow_exception(item.error);
    }
    for (const syntax::TopLevelItem& item : items) {
      for (const auto& part : item.parts) run_statement(std::get_if<syntax::Statement>(&part));
    }
  }

 private:
  void run_statement(const syntax::Statement* statement) {
    if (statement == nullptr || statement->kind > syntax::Statement::Kind::Assign)
      reject_syntax(statement != nullptr ? statement->offset : 0);
    const ScriptValue value = evaluate_node(statement->parts.back());
    for (const Node& target : std::span(statement->parts).first(statement->parts.size() - 1))
      assign_target(target, value);
  }

  [[noreturn]] void reject_syntax(std::size_t offset) const {
    throw_error<ScheduleError>({file_, offset}, "unsupported-syntax",
                               R"(a schedule script may contain only lines such as `outer, inner = s.split("i", 32)`)");
  }

  void assign_target(const Node& target, const ScriptValue& value) {
    if (target.kind == Node::Kind::Name) return void(names_[target.text] = value);
    if (target.kind != Node::Kind::List) reject_syntax(target.offset);
    const auto& items = value.require_kind<ScriptValue::List>("a list");
    if (items.size() != target.children.size())
      throw_error<ScheduleError>(value.loc, "wrong-type", "cannot unpack {} values into {} names", items.size(),
                                 target.children.size());
    for (std::size_t i = 0; i < items.size(); ++i) assign_target(target.children[i], items[i]);
  }

  ScriptValue evaluate_node(const Node& node) {
    const SourceLoc loc{file_, node.offset};
    ScriptValue::List items;
    switch (node.kind) {
      case Node::Kind::Integer:
        return {static_cast<std::int64_t>(std::min<WideInt>(node.integer_value, INT64_MAX)), loc};
      case Node::Kind::String: return {node.text, loc};
      case Node::Kind::Call: return {evaluate_call(node).kind, loc};
      case Node::Kind::Name:
        if (!names_.contains(node.text))
          throw_error<ScheduleError>(loc, "unbound-name",
                                     "`{}` is not defined; put the name of a loop or tensor in quotes", node.text);
        return {names_.at(node.text).kind, loc};
      case Node::Kind::List:
        for (const Node& child : node.children) items.push_back(evaluate_node(child));
        return {items, loc};
      case Node::Kind::Attribute:
        if (node.text != "axis") break;
        for (const ScriptValue tensor = evaluate_node(node.children[0]);
             const LoopRef& loop : tensor.require_kind<TensorRef>("a tensor").axis)
          items.push_back({loop, loc});
        return {items, loc};
      case Node::Kind::Subscript: {
        items = evaluate_node(node.children[0]).require_kind<ScriptValue::List>("a list");
        const auto position = evaluate_node(node.children[1]).as<std::size_t>();
        if (position >= items.size())
          throw_error<ScheduleError>(loc, "index-out-of-range", "index {} is out of range for a list of length {}",
                                     position, items.size());
        return items[position];
      }
      default: break;
    }
    reject_syntax(node.offset);
  }

  ScriptValue evaluate_call(const Node& node) {
    const Node& callee = node.children[0];
    const SourceLoc loc{file_, callee.offset};
    if (callee.kind != Node::Kind::Attribute || callee.children[0].text != "s") reject_syntax(callee.offset);
    if (!primitives_.contains(callee.text))
      throw_error<ScheduleError>(loc, "unbound-name", "unknown schedule primitive `{}`; the primitives are {}",
                                 callee.text, join(primitives_, [](const auto& entry) { return entry.first; }));
    const ScriptPrimitive& primitive = primitives_.at(callee.text);
    ScriptValue::List arguments;
    std::vector<std::pair<std::string, ScriptValue>> keywords;
    for (const Node& argument_node : std::span(node.children).subspan(1)) {
      if (argument_node.kind == Node::Kind::Keyword) {
        keywords.emplace_back(argument_node.text, evaluate_node(argument_node.children[0]));
      } else {
        arguments.push_back(evaluate_node(argument_node));
      }
    }
    const auto bound_arguments =
        bind_parameters_at<ScheduleError, ScriptValue>(loc, callee.text, primitive.parameters, arguments, keywords);
    arguments.clear();
    for (std::size_t i = 0; i < bound_arguments.size(); ++i)
      arguments.push_back(bound_arguments[i] ? *bound_arguments[i]
                                             : ScriptValue{*primitive.parameters[i].default_value->as<std::string>()});
    try {
      return primitive.invoke(schedule_, arguments);
    } catch (const ScheduleError& error) {
      Diagnostic diagnostic = error.diagnostic();
      if (diagnostic.error.file != file_->name)
        diagnostic.notes.push_back(make_remark(loc, "the primitive is called here"));
      throw ScheduleError(std::move(diagnostic));
    }
  }

  Schedule& schedule_;
  std::shared_ptr<const SourceFile> file_;
  std::map<std::string, ScriptPrimitive> primitives_ = make_primitive_table();
  std::map<std::string, ScriptValue> names_;
};

}  // namespace

void Schedule::apply(SourceText script, const std::vector<TensorRef>& tensors) {
  ensure_sufficient_stack([&] {
    Schedule working_copy = *this;
    ScriptInterpreter(working_copy, std::move(script), tensors).run_script();
    *this = working_copy;
  });
}

}  // namespace kiln
