// Moving data between tensors and tiles: copies, gathers, scatters and atomics.
#include "frontend/builtins/table.h"
#include "frontend/semantics/broadcasting.h"
#include "frontend/semantics/conversions.h"
#include "frontend/semantics/indexing.h"
#include "ir/build.h"
#include "ir/printer.h"
#include "ir/strided_slice.h"

namespace kiln::frontend {
namespace {

using namespace ir;

void require_rank(const Emitter& out, const View& tensor, std::size_t actual_count, std::string_view singular,
                  std::string_view plural) {
  if (tensor.strided_slice.axes.size() == actual_count) return;
  out.throw_error("wrong-rank", "`{}` has {}, but the call passes {}", tensor.name,
                  format_count(tensor.strided_slice.axes.size(), "axis", "axes"),
                  format_count(actual_count, singular, plural));
}

std::vector<Expr> to_offsets(Emitter& out, const View& tensor, const Value& value) {
  std::vector<Expr> offsets = to_indices(out, value, "an offset");
  require_rank(out, tensor, offsets.size(), "offset", "offsets");
  return offsets;
}

Expr to_fill_value(Emitter& out, const Value& value, DType dtype) {
  return value.is<None>() ? constant(dtype, 0) : convert_operand(out, to_numeric(out, value, "the fill value"), dtype);
}

Value emit_copy_in(Emitter& out, BuiltinArguments args) {
  const View tensor = to_view(out, args[0], "the tensor");
  std::vector<Expr> offsets = to_offsets(out, tensor, args[1]);
  const Shape shape = to_shape(out, args[2]);
  require_rank(out, tensor, shape.size(), "extent", "extents");
  for (const Expr& extent : shape) to_static_int(out, make_python_int(extent), "the shape of a tile");
  if (shape.empty()) return to_numeric(out, tensor);
  const Expr pad_value = to_fill_value(out, args[3], tensor.storage->dtype());
  if (pad_value.is_tile())
    out.throw_error("wrong-type", "`pad_value` must be a scalar, but it is {}", describe_value(args[3]));
  return NumericValue{make_expr(CopyIn{{out.get_buffer(tensor, false), tensor.strided_slice, out.loc},
                                       std::move(offsets),
                                       shape,
                                       out.make_stable(pad_value)})};
}

Value emit_copy_out(Emitter& out, BuiltinArguments args) {
  const View tensor = to_view(out, args[1], "the tensor");
  Expr tile = convert_to_dtype(out, to_numeric(out, args[0], "the tile"), tensor.storage->dtype());
  std::vector<Expr> offsets = to_offsets(out, tensor, args[2]);
  Shape shape = tile.shape();
  if (shape.size() < offsets.size()) shape.insert(shape.begin(), offsets.size() - shape.size(), index(1));
  require_rank(out, tensor, shape.size(), "axis in the tile", "axes in the tile");
  tile = make_expr(Slice{tile, make_broadcast_slice(out, tile.shape(), shape)});
  if (offsets.empty()) {
    out.write_view(tensor, tile);
  } else {
    out.emit_stmt(CopyOut{{out.get_buffer(tensor, true), tensor.strided_slice, out.loc}, std::move(offsets), tile});
  }
  return None();
}

Value emit_global_tensor(Emitter& out, BuiltinArguments args) {
  const View* pointer = args[0].as<View>();
  if (pointer == nullptr || !pointer->storage->is_flat ||
      !is_full_slice(pointer->strided_slice, pointer->storage->shape)) {
    out.throw_error("wrong-type", "`global_tensor` needs a parameter annotated `kiln.GlobalAddress`, but got {}",
                    describe_value(args[0]));
  }
  const Shape shape = to_indices(out, args[1], "an extent");
  out.check_tile_size(Shape(shape.size(), index(1)));
  const Expr size = pointer->storage->shape[0];
  // The size is computed in float64, because an int64 product could overflow to a small value.
  Expr total_elements = constant(DType::Float64, 1);
  Assert size_check{boolean(true), Message() << "a view of shape (", "view-too-large"};
  for (const Expr& extent : shape) {
    total_elements = total_elements * cast(DType::Float64, extent);
    size_check.condition = size_check.condition & (index(0) <= extent);
    size_check.message << (&extent == shape.data() ? "" : ", ") << extent;
  }
  size_check.condition = size_check.condition & (total_elements <= cast(DType::Float64, size));
  size_check.message << fmt::format(") does not fit in `{}`, which has ", pointer->name) << size << " elements";
  out.emit_check(std::move(size_check));
  const Buffer& base = pointer->storage->buffer;
  const Buffer buffer = make_buffer(base->name, base->dtype, base);
  out.emit_stmt(Alias{buffer, shape});
  View view = out.make_argument_view(buffer, shape);
  view.storage->read_only_reason = pointer->storage->read_only_reason;
  return view;
}

Value record_disjoint_pair(Emitter& out, BuiltinArguments args) {
  const auto get_buffer = [&](const Value& value) {
    const View* view = value.as<View>();
    if (view == nullptr || !view->storage->is_argument)
      out.throw_error("wrong-type", "`require_disjoint` takes two array arguments, but got {}", describe_value(value));
    return view->storage->buffer;
  };
  const auto& [first, second] = out.disjoint_arguments.emplace_back(get_buffer(args[0]), get_buffer(args[1]));
  if (get_root_buffer(first) == get_root_buffer(second))
    out.throw_error("wrong-arguments", "`{}` always overlaps itself", first->name);
  return None();
}

/// Returns the access to `tensor` at `index` under `mask`. Also broadcasts `values` to their common shape.
Access make_indexed_access(Emitter& out, const View& tensor, const Value& index, const Value& mask,
                           std::vector<Expr*> values, bool is_write) {
  const std::vector<Value> items = index.is<List>() ? index.as<List>()->items : std::vector{index};
  require_rank(out, tensor, items.size(), "index", "indices");
  std::vector<Expr> indices;
  for (std::size_t axis = 0; axis < items.size(); ++axis) {
    indices.push_back(to_element_index(out, items[axis], tensor.strided_slice.axes[axis].extent));
  }
  Expr mask_expr = mask.is<None>() ? Expr() : convert_to_dtype(out, to_numeric(out, mask, "the mask"), DType::Bool);
  values.push_back(&mask_expr);
  for (Expr& index_expr : indices) values.push_back(&index_expr);
  const Shape shape = broadcast_operands(out, values);
  return make_view_access(out, tensor, std::move(indices), mask_expr, shape, is_write);
}

Value emit_gather(Emitter& out, BuiltinArguments args) {
  const View tensor = to_view(out, args[0], "the tensor");
  Expr masked_value = to_fill_value(out, args[3], tensor.storage->dtype());
  Access access = make_indexed_access(out, tensor, args[1], args[2], {&masked_value}, false);
  if (!access.mask) masked_value = {};
  return NumericValue{make_expr(Load{std::move(access), masked_value})};
}

Value emit_scatter(Emitter& out, BuiltinArguments args) {
  const View tensor = to_view(out, args[0], "the tensor");
  Expr value = convert_to_dtype(out, to_numeric(out, args[2], "the stored value"), tensor.storage->dtype());
  Access access = make_indexed_access(out, tensor, args[1], args[3], {&value}, true);
  out.emit_stmt(Store{std::move(access), value});
  return None();
}

Value emit_atomic(Emitter& out, BuiltinArguments args, AtomicOp op) {
  const View tensor = to_view(out, args[0], "the tensor");
  const DType dtype = tensor.storage->dtype();
  const bool is_compare_exchange = op == AtomicOp::CompareExchange;
  if (dtype == DType::Bool && !is_compare_exchange && op != AtomicOp::Exchange) {
    out.throw_error("wrong-type", "`atomic_{}` is not supported for bool; use `atomic_exchange`",
                    get_atomic_op_name(op));
  }
  Expr value = convert_to_dtype(out, to_numeric(out, args[is_compare_exchange ? 3 : 2], "the value"), dtype);
  Expr expected_value =
      is_compare_exchange ? convert_to_dtype(out, to_numeric(out, args[2], "the expected value"), dtype) : Expr();
  Access access = make_indexed_access(out, tensor, args[1], args.back(), {&value, &expected_value}, true);
  const Var old_value("old", dtype, make_expr(Load{access, {}}).shape());
  out.emit_stmt(Atomic{op, old_value, std::move(access), value, expected_value});
  return NumericValue{old_value};
}

}  // namespace

void add_memory_builtins(BuiltinTable& table) {
  table.add_builtin("kiln.copy_in(tensor, offsets, shape, pad_value?)", emit_copy_in);
  table.add_builtin("kiln.copy_out(tile, tensor, offsets)", emit_copy_out);
  table.add_builtin("kiln.global_tensor(ptr, shape)", emit_global_tensor);
  table.add_builtin("kiln.require_disjoint(written, read)", record_disjoint_pair);
  table.add_builtin("kiln.gather(tensor, index, mask?, other?)", emit_gather);
  table.add_builtin("kiln.scatter(tensor, index, value, mask?)", emit_scatter);
  for (const AtomicOp op :
       {AtomicOp::Add, AtomicOp::Max, AtomicOp::Min, AtomicOp::Exchange, AtomicOp::CompareExchange}) {
    table.add_builtin(fmt::format("kiln.atomic_{}(tensor, index, {}value, mask?)", get_atomic_op_name(op),
                                  op == AtomicOp::CompareExchange ? "expected, " : ""),
                      [op](Emitter& out, BuiltinArguments args) { return emit_atomic(out, args, op); });
  }
}

}  // namespace kiln::frontend
