// Python's builtins, and Kiln's functions on scalars and loop ranges.
#include <algorithm>
#include <bit>
#include <charconv>

#include "frontend/builtins/builtins.h"
#include "frontend/builtins/table.h"
#include "frontend/semantics/arithmetic.h"
#include "frontend/semantics/conversions.h"
#include "ir/annotations.h"
#include "ir/build.h"
#include "support/stated_limits.h"

namespace kiln::frontend {
namespace {

using namespace ir;

Iterable make_range(Emitter& out, const Value& bounds) {
  std::vector<Expr> range_arguments = to_indices(out, bounds, "a bound of `range`");
  if (range_arguments.empty() || range_arguments.size() > 3)
    out.throw_error("wrong-arguments", "`range` takes 1 to 3 bounds, but got {}", range_arguments.size());
  if (range_arguments.size() == 1) range_arguments.insert(range_arguments.begin(), index(0));
  if (range_arguments.size() == 2) range_arguments.push_back(index(1));
  out.emit_check(
      {~equal(range_arguments[2], index(0)), Message() << "the step of `range` cannot be zero", "zero-step"});
  return {range_arguments[0], range_arguments[1], range_arguments[2],
          [](const Expr& position) { return make_python_int(position); }};
}

Value eval_kiln_range(Emitter& out, BuiltinArguments args) {
  Iterable iteration = make_range(out, args[0]);
  const std::int64_t stages = args[1].is<None>() ? 1 : to_static_int(out, args[1], "`unroll_factor`");
  if (stages < 1 || stages > limits::max_pipeline_stages) {
    out.throw_error("wrong-arguments", "`unroll_factor` must be from 1 to {}, but it is {}",
                    limits::max_pipeline_stages, stages);
  }
  const auto to_option_name = [](const Value& value) {
    return value.is<std::string>() ? *value.as<std::string>() : describe_value(value);
  };
  For& loop_options = iteration.loop_options;
  loop_options.pipeline_stages = static_cast<int>(stages);
  if (to_static_bool(out, args[2], "`parallel`")) loop_options.kind = LoopKind::Overlapping;
  if (to_static_bool(out, args[3], "`independent`")) loop_options.kind = LoopKind::Independent;
  if (!args[4].is<None>()) loop_options.binding = to_binding<CompileError>(out.loc, to_option_name(args[4]));
  loop_options.is_vectorized = to_static_bool(out, args[5], "`vectorize`");
  if (!args[6].is<None>())
    loop_options.pragma =
        pragma_names[parse_choice<CompileError>(out.loc, "a pragma", pragma_names, to_option_name(args[6]))];
  return iteration;
}

/// Returns an iterable with the same items as `iterable`, whose index starts at 0 and has step 1.
Iterable normalize_iterable(Emitter& out, const Value& iterable) {
  Iterable iteration = to_iteration(out, iterable);
  if (is_int(iteration.begin, 0) && is_int(iteration.step, 1)) return iteration;
  iteration.get_item = [source = iteration](const Expr& position) {
    return source.get_item(source.begin + position * source.step);
  };
  iteration.end = out.make_stable(compute_trip_count(iteration.begin, iteration.end, iteration.step), "count");
  iteration.begin = index(0);
  iteration.step = index(1);
  return iteration;
}

Value eval_zip(Emitter& out, BuiltinArguments iterables) {
  if (iterables.empty() || std::ranges::any_of(iterables, &Value::is<List>)) {
    std::vector<std::vector<Value>> columns;
    for (const Value& iterable : iterables) columns.push_back(to_items(out, iterable));
    List rows;
    for (std::size_t i = 0;
         !columns.empty() && std::ranges::all_of(columns, [&](auto& column_items) { return i < column_items.size(); });
         ++i) {
      List row;
      for (const auto& column : columns) row.items.push_back(column[i]);
      rows.items.emplace_back(std::move(row));
    }
    return rows;
  }
  std::vector<Iterable> sources;
  for (const Value& iterable : iterables) sources.push_back(normalize_iterable(out, iterable));
  Iterable zipped_iterable = sources.back();
  for (const Iterable& source_iterable : sources) zipped_iterable.end = min(zipped_iterable.end, source_iterable.end);
  zipped_iterable.get_item = [sources](const Expr& position) {
    List row;
    for (const Iterable& source_iterable : sources) row.items.push_back(source_iterable.get_item(position));
    return row;
  };
  return zipped_iterable;
}

Expr compute_length(Emitter& out, const Value& value) {
  if (const auto* list = value.as<List>()) return index(std::ssize(list->items));
  if (value.is_numeric() && !get_value_shape(value).empty()) return get_value_shape(value)[0];
  return max(normalize_iterable(out, value).end, index(0));
}

Value eval_enumerate(Emitter& out, BuiltinArguments args) {
  const Expr start = args[1].is<None>() ? index(0) : to_index(out, args[1], "`start`");
  return eval_zip(
      out, {make_range(out, List{{make_python_int(start), make_python_int(start + compute_length(out, args[0]))}}),
            args[0]});
}

Value eval_reversed(Emitter& out, BuiltinArguments args) {
  if (const auto* list = args[0].as<List>()) return List{{list->items.rbegin(), list->items.rend()}};
  Iterable iteration = normalize_iterable(out, args[0]);
  iteration.get_item = [source = iteration](const Expr& position) {
    return source.get_item(source.end - index(1) - position);
  };
  return iteration;
}

/// Implements `min`, `max`, `sum`, `any` or `all`, over scalars or along the first axis of a tensor.
BuiltinBody make_fold_builtin(Op op, std::string reduction) {
  return [op, reduction = std::move(reduction)](Emitter& out, BuiltinArguments args) -> Value {
    const std::vector<Value>& arguments = args[0].as<List>()->items;
    const bool is_logical = op == Op::And || op == Op::Or;
    const bool is_extremum = op == Op::Min || op == Op::Max;
    if (arguments.empty() || (arguments.size() > 1 && !is_extremum))
      out.throw_error("wrong-arguments", "expected one list or tile, but got {} arguments", arguments.size());
    if (arguments.size() == 1 && arguments[0].is_numeric())
      return call_builtin(out, reduction, {{arguments[0], make_python_int(0)}, {}});
    std::optional<NumericValue> accumulator;
    for (const Value& item : arguments.size() == 1 ? to_items(out, arguments[0]) : arguments) {
      const NumericValue operand = is_logical ? NumericValue{to_condition(out, item), true} : to_numeric(out, item);
      accumulator = accumulator ? emit_binary(out, op, *accumulator, operand) : operand;
      if (op == Op::Add && accumulator->expr.dtype() == DType::Bool)
        accumulator = emit_binary(out, op, make_python_int(0), operand);
    }
    if (!accumulator && is_extremum)
      out.throw_error("wrong-arguments", "cannot take the minimum or maximum of an empty list");
    return accumulator.value_or(is_logical ? make_python_bool(op == Op::And) : make_python_int(0));
  };
}

Value to_python_number(Emitter& out, const Value& value, DType dtype) {
  const NumericValue data = to_numeric(out, value);
  if (data.expr.is_tile())
    out.throw_error("wrong-type", "{} is not a scalar; use `.astype` on a tile", describe_value(value));
  return data.wide_integer && is_integer(dtype) ? data : NumericValue{convert_to_dtype(out, data, dtype), true};
}

Value eval_float(Emitter& out, BuiltinArguments args) {
  const auto* text = args[0].as<std::string>();
  if (text == nullptr) return to_python_number(out, args[0], DType::Float64);
  double value = 0;
  const char* end = text->data() + text->size();
  const auto parse_result = std::from_chars(text->data() + (text->starts_with('+') ? 1 : 0), end, value);
  if (parse_result.ec != std::errc() || parse_result.ptr != end)
    out.throw_error("wrong-arguments", "{} is not a number", describe_value(args[0]));
  return make_python_float(value);
}

Value emit_print(Emitter& out, BuiltinArguments args) {
  Message message;
  const std::vector<Value>& items = args[0].as<List>()->items;
  for (const Value& item : items) {
    if (&item != items.data()) append_text(out, message, args[1].is<None>() ? std::string(" ") : args[1]);
    append_text(out, message, item);
  }
  append_text(out, message, args[2].is<None>() ? std::string("\n") : args[2]);
  out.emit_stmt(Print{std::move(message)});
  return None();
}

Value eval_next_power_of_2(Emitter& out, BuiltinArguments args) {
  const std::int64_t value = std::max<std::int64_t>(to_static_int(out, args[0], "the argument"), 1);
  return make_python_int(WideInt{std::bit_ceil(static_cast<std::uint64_t>(value))});
}

}  // namespace

void add_python_builtins(BuiltinTable& table) {
  table.add_builtin("range(*bounds)", [](Emitter& out, BuiltinArguments args) { return make_range(out, args[0]); });
  table.add_builtin("zip(*iterables)",
                    [](Emitter& out, BuiltinArguments args) { return eval_zip(out, to_items(out, args[0])); });
  table.add_builtin("enumerate(iterable, start?)", eval_enumerate);
  table.add_builtin("reversed(iterable)", eval_reversed);
  table.add_builtin("len(object)",
                    [](Emitter& out, BuiltinArguments args) { return make_python_int(compute_length(out, args[0])); });
  table.add_builtin("list(iterable)",
                    [](Emitter& out, BuiltinArguments args) { return List{to_items(out, args[0]), true}; });
  table.add_builtin("tuple(iterable)",
                    [](Emitter& out, BuiltinArguments args) { return List{to_items(out, args[0])}; });
  table.add_builtin("min(*values)", make_fold_builtin(Op::Min, "kiln.min"));
  table.add_builtin("max(*values)", make_fold_builtin(Op::Max, "kiln.max"));
  table.add_builtin("sum(*values)", make_fold_builtin(Op::Add, "kiln.sum"));
  table.add_builtin("any(*values)", make_fold_builtin(Op::Or, "kiln.any"));
  table.add_builtin("all(*values)", make_fold_builtin(Op::And, "kiln.all"));
  table.add_builtin("int(x)",
                    [](Emitter& out, BuiltinArguments args) { return to_python_number(out, args[0], DType::Int64); });
  table.add_builtin("float(x)", eval_float);
  table.add_builtin("bool(x)",
                    [](Emitter& out, BuiltinArguments args) { return NumericValue{to_condition(out, args[0]), true}; });
  table.add_builtin("divmod(a, b)", [](Emitter& out, BuiltinArguments args) {
    const NumericValue a = to_numeric(out, out.bind_to_name(args[0], "t"));
    const NumericValue b = to_numeric(out, out.bind_to_name(args[1], "t"));
    return List{{emit_binary(out, Op::FloorDiv, a, b), emit_binary(out, Op::Mod, a, b)}};
  });
  table.add_builtin("print(*values, sep?, end?)", emit_print);
  table.add_builtin("kiln.print(*values, sep?, end?)", emit_print);
  table.add_builtin("kiln.range(*bounds, unroll_factor?, parallel?, independent?, bind?, vectorize?, pragma?)",
                    eval_kiln_range);
  table.add_builtin("kiln.static_range(*bounds)",
                    [](Emitter& out, BuiltinArguments args) { return List{to_items(out, make_range(out, args[0]))}; });
  table.add_builtin("kiln.next_power_of_2(n)", eval_next_power_of_2);
}

}  // namespace kiln::frontend
