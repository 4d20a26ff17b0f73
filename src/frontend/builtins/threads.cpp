// Builtins for block and thread indices, shared memory and collective operations.
#include "frontend/builtins/table.h"
#include "frontend/semantics/broadcasting.h"
#include "frontend/semantics/conversions.h"
#include "ir/build.h"
#include "ir/printer.h"

namespace kiln::frontend {
namespace {

using namespace ir;
using LaunchIndexKind = LaunchIndex::Kind;

BuiltinBody make_launch_index_builtin(LaunchIndexKind kind) {
  return [kind](Emitter& out, BuiltinArguments args) {
    out.uses_threads |= kind >= LaunchIndexKind::ThreadIdx;
    return make_python_int(
        make_expr(LaunchIndex{kind, args.empty() || args[0].is<None>() ? 0 : to_axis(out, args[0], 3)}));
  };
}

Value emit_shared_array(Emitter& out, BuiltinArguments args) {
  out.uses_threads = true;
  const DType dtype = args[1].is<None>() ? DType::Float32 : to_dtype(out, args[1]);
  const bool is_dynamic = args[0].is<None>();
  const Shape shape =
      is_dynamic ? Shape{make_expr(LaunchIndex{LaunchIndexKind::SharedBytes, 0}) / index(get_dtype_size(dtype))}
                 : to_shape(out, args[0]);
  if (!is_dynamic && !get_static_size(shape))
    out.throw_error(
        "not-constant",
        "the shape of shared memory must be known at compile time; `None` views the launch's `shared_bytes`");
  out.check_tile_size(shape);
  const auto buffer = std::make_shared<BufferNode>(BufferNode{"shared", dtype});
  out.emit_stmt(Allocate{.buffer = buffer, .shape = shape, .is_zeroed = false, .is_block_shared = true});
  View view = out.make_argument_view(buffer, shape);
  view.storage->unnamed_buffer = buffer;
  return view;
}

Value emit_invoke(Emitter& out, Primitive primitive, std::vector<Expr> operands, std::optional<DType> result_dtype) {
  out.uses_threads = true;
  const Var var = result_dtype ? Var("t", *result_dtype, operands[0].shape()) : Var();
  out.emit_stmt(Invoke{primitive, var, std::move(operands)});
  return result_dtype ? Value(NumericValue{var}) : None();
}

Value emit_shuffle(Emitter& out, BuiltinArguments args, Primitive primitive) {
  const NumericValue data = to_numeric(out, args[0], "the value");
  const DType dtype = data.is_weak ? data.expr.dtype() : get_default_dtype(data);
  const Expr value = convert_to_dtype(out, data, is_float(dtype) ? get_default_dtype(data) : dtype);
  Value shuffled_value = emit_invoke(out, primitive, {value, to_index(out, args[1], "the lane")}, value.dtype());
  // A Python int stays weakly typed, so that it can still be used as an index.
  std::get<NumericValue>(shuffled_value.kind).is_weak = data.is_weak && !is_float(dtype);
  return shuffled_value;
}

}  // namespace

void add_thread_builtins(BuiltinTable& table) {
  for (const LaunchIndexKind kind :
       {LaunchIndexKind::BlockIdx, LaunchIndexKind::BlockNum, LaunchIndexKind::ThreadIdx, LaunchIndexKind::BlockDim})
    table.add_builtin(fmt::format("kiln.{}(axis?)", get_launch_index_name(kind)), make_launch_index_builtin(kind));
  table.add_builtin("kiln.shared_bytes()", make_launch_index_builtin(LaunchIndexKind::SharedBytes));
  table.add_builtin("kiln.shared(shape, dtype?)", emit_shared_array);
  for (const Primitive barrier : {Primitive::SyncThreads, Primitive::SyncWarp, Primitive::SyncGrid})
    table.add_builtin(fmt::format("kiln.{}()", get_primitive_name(barrier)), [barrier](Emitter& out, BuiltinArguments) {
      return emit_invoke(out, barrier, {}, std::nullopt);
    });
  for (const auto& [primitive, operand] :
       {std::pair(Primitive::Shuffle, "lane"), std::pair(Primitive::ShuffleUp, "delta"),
        std::pair(Primitive::ShuffleDown, "delta"), std::pair(Primitive::ShuffleXor, "mask")}) {
    table.add_builtin(fmt::format("kiln.{}(value, {})", get_primitive_name(primitive), operand),
                      [primitive](Emitter& out, BuiltinArguments args) { return emit_shuffle(out, args, primitive); });
  }
  for (const Primitive vote : {Primitive::Ballot, Primitive::WarpAny, Primitive::WarpAll}) {
    table.add_builtin(
        fmt::format("kiln.{}(flag)", get_primitive_name(vote)), [vote](Emitter& out, BuiltinArguments args) {
          return emit_invoke(out, vote, {convert_to_dtype(out, to_numeric(out, args[0], "the flag"), DType::Bool)},
                             vote == Primitive::Ballot ? DType::UInt32 : DType::Bool);
        });
  }
}

}  // namespace kiln::frontend
