#include "targets/scratchpad/sequencer.h"

#include "interp/arithmetic.h"
#include "ir/build.h"
#include "ir/operands.h"
#include "support/number.h"
#include "support/overloaded.h"

namespace kiln::scratchpad {
namespace {

using namespace ir;

constexpr std::int64_t blocks_between_polls = 1024;

Number as_index(std::int64_t value) { return make_integer(DType::Int64, value); }

}  // namespace

MemoryAccess TensorDescriptor::get_access_range(DType dtype, bool is_write) const {
  MemoryAccess range{memory_index, address, address + get_dtype_size(dtype), is_write};
  for (int axis = 0; axis < rank; ++axis) {
    if (shape[axis] == 0) return {memory_index, address, address, is_write};
    (strides[axis] < 0 ? range.begin : range.end) += (shape[axis] - 1) * strides[axis];
  }
  return range;
}

Sequencer::Sequencer(const Function& function, const BufferPlan& plan, const Grid& grid, Arguments arguments,
                     std::int64_t workspace, Host& launch_host)
    : host(launch_host), function_(function), plan_(plan), grid_(grid), workspace_(workspace) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (const auto* scalar = function.params[i].as_scalar())
      values_[scalar->var.get()] = std::get<Constant>(arguments[i]).as<Number>()->cast_to(scalar->var.dtype());
  }
}

void Sequencer::bind_array(const ArrayParam& array, const TensorDescriptor& tensor) {
  tensors_[array.buffer.get()] = tensor;
  for (int axis = 0; axis < tensor.rank; ++axis) values_[array.shape[axis].get()] = as_index(tensor.shape[axis]);
}

void Sequencer::run_blocks(std::int64_t first_block, std::int64_t step) {
  const auto [x, y, z] = grid_.blocks;
  for (std::int64_t block = first_block; block < x * y * z; block += step) {
    block_ = {block % x, block / x % y, block / x / y};
    run_block(function_.body);
  }
}

Number Sequencer::evaluate_expr(const Expr& expr) {
  return match(
      expr->kind, [](const Literal& node) { return node.value; },
      [&](const Variable&) { return values_.at(expr.get()); },
      [&](const LaunchIndex& node) { return as_index((node.is_position() ? block_ : grid_.blocks)[node.axis]); },
      [&](const Apply& node) {
        ++operation_count;
        const Number a = evaluate_expr(node.operands[0]);
        const Number b = node.operands.size() > 1 ? evaluate_expr(node.operands[1]) : a;
        if (node.op != Op::Select) return interp::evaluate_op(node.op, node.result_dtype, a, b);
        const Number false_value = evaluate_expr(node.operands[2]);
        return a.bits != 0 ? b : false_value;
      },
      [&](const Load& node) {
        const void* element = resolve_access(node.source, false);
        return element != nullptr ? read_number(expr.dtype(), element) : evaluate_expr(node.masked_value);
      },
      [](const auto&) -> Number { throw_internal_error("a tile expression reached the sequencer"); });
}

void Sequencer::check_index(const Access& access, int axis, std::int64_t subscript) {
  const std::int64_t extent = get_tensor(access.buffer).shape[axis];
  if (subscript >= 0 && subscript < extent) return;
  run_stmt(Stmt(make_bounds_check(index(subscript), index(extent), {}, access.buffer->name, axis), access.loc));
}

void* Sequencer::resolve_access(const Access& access, bool is_write) {
  if (access.mask && evaluate_integer(access.mask) == 0) return nullptr;
  const TensorDescriptor& descriptor = get_tensor(access.buffer);
  std::int64_t address = descriptor.address;
  for (int axis = 0; axis < descriptor.rank; ++axis) {
    const std::int64_t subscript = evaluate_integer(access.indices[axis]);
    check_index(access, axis, subscript);
    address += subscript * descriptor.strides[axis];
  }
  return access_element(descriptor,
                        {descriptor.memory_index, address, address + get_dtype_size(access.buffer->dtype), is_write});
}

void Sequencer::bind_local_buffer(const Buffer& buffer, const Shape& shape, const SourceLoc& loc) {
  TensorDescriptor descriptor = buffer->base ? get_tensor(buffer->base) : TensorDescriptor();
  descriptor.rank = static_cast<int>(shape.size());
  for (int axis = 0; axis < descriptor.rank; ++axis) descriptor.shape[axis] = evaluate_integer(shape[axis]);
  const Placement* placement = buffer->base ? nullptr : &plan_.placements.at(buffer.get());
  const auto strides = compute_byte_strides(std::span(descriptor.shape).first(descriptor.rank), buffer->dtype,
                                            placement != nullptr ? placement->row_alignment : 1);
  std::copy_n(strides.begin(), max_rank, descriptor.strides.begin());
  if (placement != nullptr) {
    if (strides.back() > placement->bytes && placement->is_used)
      throw_error<KernelError>(loc, "buffer-overflow",
                               "`{}` needs {} bytes, but {} were planned; a computed slice bound must not be negative",
                               buffer->name, strides.back(), placement->bytes);
    descriptor.memory_index = placement->memory_index;
    descriptor.address = placement->address + (descriptor.memory_index == global_memory ? workspace_ : 0);
    if (placement->loop != nullptr)
      descriptor.address +=
          iteration_counts_[placement->loop] % placement->loop->pipeline_stages * placement->stage_bytes;
  }
  tensors_[buffer.get()] = descriptor;
}

void Sequencer::run_atomic(const Atomic& atomic) {
  const DType dtype = atomic.old_value.dtype();
  const Number value = evaluate_expr(atomic.value);
  const Number expected = atomic.expected_value ? evaluate_expr(atomic.expected_value) : value;
  void* element = resolve_access(atomic.destination, false);
  const Number old_value = values_[atomic.old_value.get()] =
      element != nullptr ? read_number(dtype, element) : as_index(0).cast_to(dtype);
  if (element == nullptr || (atomic.op == AtomicOp::CompareExchange && old_value.bits != expected.bits)) return;
  const Op op = atomic.op == AtomicOp::Add ? Op::Add : atomic.op == AtomicOp::Max ? Op::Max : Op::Min;
  write_number(atomic.op >= AtomicOp::Exchange ? value : interp::evaluate_op(op, dtype, old_value, value),
               resolve_access(atomic.destination, true));
}

std::string Sequencer::format_message(const Message& message) {
  flush_pending();
  std::string text = message.fragments[0];
  for (std::size_t i = 0; i < message.values.size(); ++i)
    text += to_string(evaluate_expr(message.values[i])) + message.fragments[i + 1];
  return text;
}

Sequencer::ExitKind Sequencer::run_block(const Block& block) {
  if (++executed_block_count_ % blocks_between_polls == 0) host.poll();
  for (const Stmt& stmt : block) {
    if (const ExitKind exit = try_issue(stmt) ? ExitKind() : run_stmt(stmt)) return exit;
  }
  return {};
}

Sequencer::ExitKind Sequencer::run_loop(const For& loop) {
  const std::int64_t begin = evaluate_integer(loop.begin);
  const std::int64_t end = evaluate_integer(loop.end);
  const std::int64_t step = evaluate_integer(loop.step);
  for (WideInt i = begin; step > 0 ? i < end : i > end; i += step) {
    ++operation_count;
    values_[loop.index.get()] = as_index(static_cast<std::int64_t>(i));
    const ExitKind exit = run_block(loop.body);
    if (loop.pipeline_stages > 1) ++iteration_counts_[&loop];
    if (exit == Jump::Break) break;
    if (exit == Jump::Return) return exit;
  }
  return {};
}

Sequencer::ExitKind Sequencer::run_stmt(const Stmt& stmt) {
  ExitKind exit;
  match(
      stmt->kind, [&](const OneOf<Let, Assign> auto& node) { values_[node.var.get()] = evaluate_expr(node.value); },
      [&](const OneOf<Allocate, Alias> auto& node) { bind_local_buffer(node.buffer, node.shape, stmt->loc); },
      [&](const Store& node) {
        const Number value = evaluate_expr(node.value);
        if (void* element = resolve_access(node.destination, true)) write_number(value, element);
      },
      [&](const Atomic& node) { run_atomic(node); }, [&](const For& node) { exit = run_loop(node); },
      [&](const Loop& node) {
        while (exit != Jump::Break && exit != Jump::Return) exit = run_block(node.body);
        if (exit == Jump::Break) exit.reset();
      },
      [&](const If& node) {
        exit = run_block(evaluate_integer(node.condition) != 0 ? node.then_block : node.else_block);
      },
      [&](const Jump& jump) { exit = jump; },
      [&](const Assert& node) {
        if (evaluate_integer(node.condition) == 0)
          throw_error<KernelError>(stmt->loc, node.kind, "{}", format_message(node.message));
      },
      [&](const Print& node) { host.write(format_message(node.message)); },
      [](const auto&) {
        throw_internal_error("a statement that is neither scalar nor an instruction reached the sequencer");
      });
  return exit;
}

}  // namespace kiln::scratchpad
