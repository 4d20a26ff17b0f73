// The kernel's signature: from declarations and arguments to IR parameters.
#include "frontend/elaborate.h"

#include <algorithm>
#include <bit>

#include "frontend/elaborator.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "ir/verifier.h"
#include "values/bufferize.h"
#include "values/build_values.h"

namespace kiln::frontend {
namespace {

using namespace ir;
using DeclarationKind = Declaration::Kind;

std::string describe_argument(const Argument& argument) {
  const auto* array = std::get_if<ArrayView>(&argument);
  if (array == nullptr) return describe_value(to_value(std::get<Constant>(argument)));
  return fmt::format("an array of {} with shape {}", array->dtype, format_array_shape(*array));
}

bool has_python_type(const Constant& value, const std::string& type) {
  const Number* number = value.as<Number>();
  if (type == "int" || type == "bool") return number != nullptr && !is_float(number->dtype);
  if (type == "float") return number != nullptr;
  if (type == "str") return value.as<std::string>() != nullptr;
  return (type != "list" && type != "tuple") || value.as<Constant::List>() != nullptr;
}

bool is_opaque(const Constant& value) {
  const auto* items = value.as<Constant::List>();
  return value.as<Opaque>() != nullptr || (items != nullptr && std::ranges::any_of(*items, is_opaque));
}

class SignatureBuilder {
 public:
  SignatureBuilder(const Definition& definition, Emitter& out) : definition_(definition), out_(out) {}

  Param add_parameter(std::size_t parameter_index, const Argument* argument) {
    name_ = definition_.parameters[parameter_index].name;
    out_.loc = definition_.make_loc(definition_.function.parameters[parameter_index].offset);
    argument_ = argument;
    const Declaration& declaration = definition_.declarations[parameter_index];
    const ArrayView* array = std::get_if<ArrayView>(argument);
    const Constant* constant = std::get_if<Constant>(argument);
    if (declaration.kind == DeclarationKind::Fixed) return {name_, ConstantParam{declaration.text}, out_.loc};
    if (argument == nullptr && !declaration.dtype) {
      out_.throw_error("bad-declaration",
                       "`{}` has no declared type; annotate it with `kiln.Var[...]`, `int` or `float`", name_);
    }
    if (declaration.kind == DeclarationKind::Constant || (constant != nullptr && constant->as<None>() != nullptr)) {
      return {name_, add_constant(declaration, constant), out_.loc};
    }
    if (declaration.kind == DeclarationKind::Scalar || (declaration.kind == DeclarationKind::Any && array == nullptr)) {
      return {name_, add_scalar(declaration, constant), out_.loc};
    }
    if (argument != nullptr && array == nullptr) reject_argument("an array");
    return {name_, add_array(declaration, array), out_.loc};
  }

  Elaborator::Env values, extents;

 private:
  [[noreturn]] void reject_argument(std::string_view expected, std::string_view suggestion = "") const {
    throw_error<LaunchError>(out_.loc, "wrong-argument-type", "`{}` must be {}, but got {}{}", name_, expected,
                             describe_argument(*argument_), suggestion);
  }

  ConstantParam add_constant(const Declaration& declaration, const Constant* value) {
    if (value == nullptr || is_opaque(*value)) reject_argument("a number, string, list, dtype, jit function or None");
    if (value->as<None>() == nullptr && !has_python_type(*value, declaration.text))
      reject_argument("of type " + declaration.text);
    values[name_] = to_value(*value);
    return {format_constant(*value)};
  }

  ScalarParam add_scalar(const Declaration& declaration, const Constant* value) {
    const Number* number = value != nullptr ? value->as<Number>() : nullptr;
    if (argument_ != nullptr && number == nullptr) {
      const bool could_be_constant = value != nullptr && !is_opaque(*value);
      reject_argument(declaration.dtype ? "a number" : "an array, a number or None",
                      could_be_constant ? "; annotate the parameter with `kiln.ConstExpr` to pass this" : "");
    }
    const Number actual_number = number != nullptr ? *number : Number();
    // A Python int that only uint64 can represent is strongly typed, since it fits no other integer dtype.
    const bool is_weak =
        declaration.dtype ? declaration.is_weak : actual_number.weak && actual_number.dtype != DType::UInt64;
    const Var var(name_, declaration.dtype.value_or(actual_number.dtype));
    values[name_] = NumericValue{var, is_weak};
    return {var, is_weak};
  }

  Expr get_named_extent(const std::string& label) {
    return extents.try_emplace(label, make_python_int(Var(label, DType::Int64))).first->second.as<NumericValue>()->expr;
  }

  ArrayParam add_array(const Declaration& declaration, const ArrayView* array) {
    const DType dtype = declaration.dtype.value_or(array != nullptr ? array->dtype : DType::Float32);
    ArrayParam param{make_buffer(name_, dtype),
                     {},
                     declaration.role.value_or(ParamRole::InOut),
                     declaration.kind == DeclarationKind::Flat};
    for (const auto& extent : declaration.shape) {
      const auto* label = std::get_if<std::string>(&extent);
      param.shape.push_back(label != nullptr ? get_named_extent(*label) : std::get<Expr>(extent));
    }
    const int undeclared_axis_count =
        declaration.kind == DeclarationKind::Any && array != nullptr ? array->rank : static_cast<int>(param.is_flat);
    for (int axis = 0; axis < undeclared_axis_count; ++axis)
      param.shape.push_back(Var(fmt::format("{}_{}", name_, axis), DType::Int64));
    out_.check_tile_size(Shape(param.shape.size(), index(1)));
    for (const Expr& extent : param.shape) out_.record_nonnegative(extent);
    const View view = out_.make_argument_view(param.buffer, param.shape);
    view.storage->is_flat = param.is_flat;
    if (param.role == ParamRole::Input)
      view.storage->read_only_reason = R"(it is declared "input"; declare it "output" or "inout")";
    values[name_] = view;
    return param;
  }

  const Definition& definition_;
  Emitter& out_;
  std::string name_;
  const Argument* argument_ = nullptr;
};

/// Returns whether `extent` is 1 in `arguments`, and records the query in `result.unit_axes`.
bool is_unit_extent(const Expr& extent, Arguments arguments, Elaboration& result) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const ArrayParam* param = result.function.params[i].as_array();
    const auto* array = std::get_if<ArrayView>(&arguments[i]);
    if (param == nullptr || param->is_flat || array == nullptr) continue;
    for (int axis = 0; axis < std::min<int>(array->rank, static_cast<int>(param->shape.size())); ++axis) {
      if (param->shape[axis].get() != extent.get() || as_int(extent)) continue;
      const auto is_same_axis = [&](const Elaboration::UnitAxis& unit_axis) {
        return unit_axis.argument_index == i && unit_axis.axis == axis;
      };
      if (std::ranges::none_of(result.unit_axes, is_same_axis))
        result.unit_axes.push_back({i, axis, array->shape[axis] == 1});
      return array->shape[axis] == 1;
    }
  }
  return false;
}

/// Records the buffers that each barrier orders, and marks arrays whose address is passed to a linked function.
void annotate_invocations(Function& function) {
  if (!contains<Invoke>(function.body)) return;
  const Effects effects = compute_effects(function.body);
  StorageSet address_taken_buffers;
  walk_exprs(function.body, [&](const Expr& expr) {
    if (const auto* address = expr.as<Address>()) address_taken_buffers.insert(get_root_buffer(address->access.buffer));
  });
  std::vector<Buffer> accessed_buffers;
  for (Param& param : function.params) {
    auto* array = std::get_if<ArrayParam>(&param.kind);
    if (array != nullptr) array->is_address_taken = address_taken_buffers.contains(array->buffer.get());
    if (array != nullptr && effects.writes.contains(array->buffer.get())) accessed_buffers.push_back(array->buffer);
  }
  for (const Stmt& stmt : function.body) {
    if (stmt.as<Allocate>() != nullptr && stmt.as<Allocate>()->is_block_shared)
      accessed_buffers.push_back(stmt.as<Allocate>()->buffer);
  }
  const std::function<Block(Block)> annotate_block = [&](Block block) {
    for (Stmt& stmt : block) {
      const auto* invoke = stmt.as<Invoke>();
      const bool is_memory_barrier =
          invoke != nullptr && (invoke->primitive <= Primitive::SyncGrid || invoke->primitive == Primitive::Extern);
      stmt = is_memory_barrier
                 ? Stmt(Invoke{invoke->primitive, invoke->result, invoke->operands, invoke->name, accessed_buffers},
                        stmt->loc)
                 : map_blocks(stmt, annotate_block);
    }
    return block;
  };
  function.body = annotate_block(function.body);
}

void record_disjoint_params(Function& function, const std::vector<std::pair<Buffer, Buffer>>& pairs) {
  const auto find_param = [&](const Buffer& buffer) -> std::size_t {
    const auto is_owner = [&](const Param& param) {
      return param.as_array() != nullptr && param.as_array()->buffer.get() == get_root_buffer(buffer);
    };
    return std::ranges::find_if(function.params, is_owner) - function.params.begin();
  };
  for (const auto& [written_buffer, read_buffer] : pairs) {
    const std::pair indices(find_param(written_buffer), find_param(read_buffer));
    // Shared memory is not a parameter and overlaps no argument.
    if (std::max(indices.first, indices.second) < function.params.size() &&
        std::ranges::count(function.disjoint_params, indices) == 0)
      function.disjoint_params.push_back(indices);
  }
}

}  // namespace

Elaboration elaborate_function(const Constant::Function& definition, std::optional<Arguments> arguments) {
  Elaboration result;
  Function& function = result.function;
  function.name = definition->function.name;
  function.loc = definition->make_loc(definition->function.offset);
  set_options(function, definition->options);

  Emitter out;
  SignatureBuilder signature(*definition, out);
  for (std::size_t i = 0; i < definition->parameters.size(); ++i) {
    Param& param = function.params.emplace_back(signature.add_parameter(i, arguments ? &(*arguments)[i] : nullptr));
    const Parameter& parameter = definition->parameters[i];
    param.is_keyword_only = parameter.keyword_only;
    if (!parameter.default_value) continue;
    const bool keeps_default = param.as_scalar() != nullptr && parameter.default_value->as<Number>() != nullptr;
    param.default_value = keeps_default ? *parameter.default_value : None();
  }
  out.is_unit_in_arguments = [&](const Expr& extent) {
    return is_unit_extent(extent, arguments.value_or(Arguments()), result);
  };
  Elaborator elaborator(out);
  elaborator.elaborate_kernel(definition, std::move(signature.values), std::move(signature.extents));
  function.body = out.finalize_body();
  function.uses_threads = out.uses_threads;
  function.result_buffer = out.result_buffer;
  annotate_invocations(function);
  record_disjoint_params(function, out.disjoint_arguments);
  // Each merge leaves a copy on each incoming path. Bufferization coalesces most of them.
  function = values::bufferize(values::build_values(function), nullptr);
  result.definitions = std::move(elaborator.visited_functions);

  const Effects effects = compute_effects(function.body);
  for (Param& param : function.params) {
    auto* array = std::get_if<ArrayParam>(&param.kind);
    if (array != nullptr && array->role == ParamRole::InOut && !effects.writes.contains(array->buffer.get()))
      array->role = ParamRole::Input;
  }
  verify_function(function, "the front end");
  return result;
}

void set_options(Function& function, const JitOptions& options) {
  if (options.num_warps < 0 || options.num_warps > 32 || std::popcount(static_cast<unsigned>(options.num_warps)) > 1)
    throw_error(function.loc, "wrong-arguments", "`num_warps` must be 1, 2, 4, 8, 16 or 32");
  function.reuse_alloc = options.reuse_alloc;
  function.auto_schedule = options.auto_schedule;
  function.num_warps = options.num_warps;
}

Constant evaluate_constant(const syntax::Node& node, const std::shared_ptr<const SourceFile>& file, Scope& scope) {
  Emitter out;
  const Value value = Elaborator(out).evaluate_standalone(node, file, scope);
  if (auto constant = to_constant(value)) return *std::move(constant);
  throw_error({file, node.offset}, "not-constant", "this expression must be known at compile time, but it is {}",
              describe_value(value));
}

}  // namespace kiln::frontend
