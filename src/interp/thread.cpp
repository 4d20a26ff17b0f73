// One thread of a kernel. It suspends by unwinding, and resumes by descending the statement tree to the saved position.
#include "interp/thread.h"

#include <chrono>
#include <unordered_map>

#include <algorithm>
#include <utility>
#include "interp/arithmetic.h"
#include "interp/tensor.h"
#include "ir/build.h"
#include "support/memory.h"
#include "support/number.h"
#include "support/overloaded.h"

namespace kiln::interp {
namespace {

using namespace ir;

/// A strided slice with its expressions evaluated.
struct EvaluatedSlice {
  MultiIndex origin, shape, steps;
  std::vector<std::optional<int>> source_axes;

  [[nodiscard]] MultiIndex to_source_index(const MultiIndex& position) const {
    MultiIndex source_index = origin;
    for (std::size_t axis = 0; axis < source_axes.size(); ++axis) {
      if (const auto source = source_axes[axis]) source_index[*source] += position[axis] * steps[axis];
    }
    return source_index;
  }

  /// Returns the source index of `position + offsets`, or nullopt if that is outside the slice.
  [[nodiscard]] std::optional<MultiIndex> to_source_index(MultiIndex position, const MultiIndex& offsets) const {
    for (std::size_t axis = 0; axis < offsets.size(); ++axis) {
      const WideInt offset_index = WideInt{position[axis]} + offsets[axis];
      if (offset_index < 0 || offset_index >= shape[axis]) return std::nullopt;
      position[axis] = static_cast<std::int64_t>(offset_index);
    }
    return to_source_index(position);
  }
};

/// The addresses of an access's elements in row-major order; null where masked off.
struct AddressList {
  MultiIndex shape;
  std::vector<char*> pointers;
};

Number make_int64(std::int64_t value) { return make_integer(DType::Int64, value); }

std::string format_tensor(const Tensor& tensor) {
  const DType dtype = tensor.elements.empty() ? DType::Bool : tensor.elements[0].dtype;
  std::vector<char> bytes(tensor.elements.size() * get_dtype_size(dtype));
  for (std::size_t i = 0; i < tensor.elements.size(); ++i)
    write_number(tensor.elements[i], &bytes[i * get_dtype_size(dtype)]);
  return to_string(ArrayView(bytes.data(), dtype, tensor.shape));
}

class Interpreter final : public Thread {
 public:
  Interpreter(const Launch& launch, const Extents& block, const Extents& thread, MemoryMap& shared_memory)
      : function_(launch.function),
        grid_(launch.grid),
        host_(launch.host),
        block_index_(block),
        thread_index_(thread),
        shared_memory_(shared_memory) {
    for (std::size_t i = 0; i < function_.params.size(); ++i) bind_argument(function_.params[i], launch.arguments[i]);
  }

  void resume() override {
    execute_node(function_.body);
    is_resuming_ = suspension.has_value();
  }

 private:
  using Exit = std::optional<Jump>;

  void bind_argument(const Param& param, const Argument& argument) {
    if (const auto* scalar = param.as_scalar()) {
      values_[scalar->var.get()] = Tensor(std::get<Constant>(argument).as<Number>()->cast_to(scalar->var.dtype()));
    } else if (const auto* array = param.as_array()) {
      const auto& view = std::get<ArrayView>(argument);
      memories_[array->buffer.get()].view = view;
      for (int axis = 0; axis < view.rank; ++axis)
        values_[array->shape[axis].get()] = Tensor(make_int64(view.shape[axis]));
    }
  }

  // Expressions.

  std::int64_t evaluate_scalar(const Expr& expr) { return evaluate_expr(expr).elements[0].bits; }

  MultiIndex evaluate_scalars(const std::vector<Expr>& exprs) {
    MultiIndex multi_index;
    for (const Expr& expr : exprs) multi_index.push_back(evaluate_scalar(expr));
    return multi_index;
  }

  MultiIndex evaluate_shape(const Shape& shape, std::size_t element_bytes = sizeof(Number)) {
    MultiIndex multi_index = evaluate_scalars(shape);
    // A tile that a branch assigns is declared before the branch, which may be what guards against a negative extent.
    for (std::int64_t& extent : multi_index) extent = std::max<std::int64_t>(extent, 0);
    auto bytes = static_cast<double>(element_bytes);
    for (const std::int64_t extent : multi_index) bytes *= static_cast<double>(extent);
    if (bytes > static_cast<double>(get_physical_memory_bytes())) throw_out_of_memory(loc_);
    return multi_index;
  }

  EvaluatedSlice evaluate_slice(const StridedSlice& strided_slice) {
    EvaluatedSlice result{.origin = evaluate_scalars(strided_slice.origin)};
    for (const StridedSlice::Axis& axis : strided_slice.axes) {
      result.shape.push_back(evaluate_scalar(axis.extent));
      result.steps.push_back(evaluate_scalar(axis.step));
      result.source_axes.push_back(axis.source_axis);
    }
    return result;
  }

  EvaluatedSlice evaluate_slice(const Region& region) {
    EvaluatedSlice result = evaluate_slice(region.strided_slice);
    for (int axis = 0; axis < std::ssize(result.origin); ++axis) {
      if (std::ranges::count(result.source_axes, axis) == 0)
        check_index(region.buffer, axis, result.origin[axis], region.loc);
    }
    return result;
  }

  void check_index(const Buffer& buffer, int axis, std::int64_t position, const SourceLoc& loc) {
    const std::int64_t extent = memories_.at(buffer.get()).view.shape[axis];
    if (position >= 0 && position < extent) return;
    throw_error<KernelError>(loc, "index-out-of-range",
                             "index {} is out of range for axis {} of `{}`, whose extent is {}", position, axis,
                             buffer->name, extent);
  }

  char* get_element_address(const Buffer& buffer, const MultiIndex& source_index, const SourceLoc& loc) {
    const ArrayView& view = memories_.at(buffer.get()).view;
    auto* pointer = static_cast<char*>(view.data);
    for (int axis = 0; axis < view.rank; ++axis) {
      check_index(buffer, axis, source_index[axis], loc);
      pointer += source_index[axis] * view.strides[axis];
    }
    return pointer;
  }

  AddressList compute_addresses(const Access& access) {
    const Tensor mask = access.mask ? evaluate_expr(access.mask) : Tensor(make_int64(1));
    AddressList result{.shape = mask.shape};
    std::vector<Tensor> indices;
    for (const Expr& index_expr : access.indices) {
      indices.push_back(evaluate_expr(index_expr));
      if (index_expr.is_tile()) result.shape = indices.back().shape;
    }
    for_each_index(result.shape, [&](const MultiIndex& multi_index) {
      MultiIndex source_index;
      for (const Tensor& index_tile : indices) source_index.push_back(index_tile.at(multi_index).bits);
      result.pointers.push_back(
          mask.at(multi_index).bits != 0 ? get_element_address(access.buffer, source_index, access.loc) : nullptr);
    });
    return result;
  }

  CombineFunction make_combine_function(const Combiner& combiner) {
    return [&](const Number& left, const Number& right) {
      if (combiner.op) return combine_in_float64(*combiner.op, left, right);
      values_[combiner.left.get()] = Tensor(left);
      values_[combiner.right.get()] = Tensor(right);
      return evaluate_expr(combiner.result).elements[0];
    };
  }

  Tensor evaluate_expr(const Expr& expr) {
    return match(
        expr->kind, [&](const Literal& node) { return Tensor(node.value); },
        [&](const Variable&) { return values_.at(expr.get()); },
        [&](const LaunchIndex& node) {
          const Extents values_by_kind[] = {
              block_index_, grid_.blocks, thread_index_, grid_.threads.value_or(Extents()), {grid_.shared_bytes}};
          return Tensor(make_int64(values_by_kind[static_cast<int>(node.kind)][node.axis]));
        },
        [&](const Apply& node) { return evaluate_expr(node, evaluate_scalars(expr.shape())); },
        [&](const Ramp& node) {
          const WideInt base = evaluate_scalar(node.base);
          const WideInt step = evaluate_scalar(node.step);
          return Tensor(evaluate_shape(expr.shape()), [&](const MultiIndex& multi_index) {
            return make_int64(static_cast<std::int64_t>(base + (step * multi_index[0])));
          });
        },
        [&](const Slice& node) {
          const Tensor tile = evaluate_expr(node.tile);
          const EvaluatedSlice strided_slice = evaluate_slice(node.strided_slice);
          return Tensor(evaluate_shape(expr.shape()), [&](const MultiIndex& multi_index) {
            return tile.elements.at(tile.get_offset(strided_slice.to_source_index(multi_index)));
          });
        },
        [&](const Reshape& node) {
          Tensor tile = evaluate_expr(node.tile);
          tile.shape = evaluate_scalars(node.shape);
          return tile;
        },
        [&](const Reduce& node) {
          return reduce_tile(evaluate_expr(node.tile), make_combine_function(node.combiner), node.axes,
                             evaluate_expr(node.combiner.identity).elements[0]);
        },
        [&](const Scan& node) {
          return scan_tile(evaluate_expr(node.tile), make_combine_function(node.combiner), node.axis);
        },
        [&](const Argsort& node) { return argsort_tile(evaluate_expr(node.tile), node.axis); },
        [&](const Matmul& node) {
          return compute_matmul(evaluate_expr(node.a), evaluate_expr(node.b), evaluate_expr(node.acc));
        },
        [&](const Load& node) { return evaluate_expr(node); },
        [&](const CopyIn& node) { return evaluate_expr(node, evaluate_shape(expr.shape())); },
        [](const auto&) -> Tensor {
          throw_internal_error("the interpreter cannot evaluate a lowered `Address` or `Call` node");
        });
  }

  Tensor evaluate_expr(const Apply& node, const MultiIndex& shape) {
    std::vector<Tensor> operands;
    for (const Expr& operand : node.operands) operands.push_back(evaluate_expr(operand));
    return {shape, [&](const MultiIndex& multi_index) {
              if (node.op == Op::Select) return operands[operands[0].at(multi_index).bits != 0 ? 1 : 2].at(multi_index);
              return evaluate_op(node.op, node.result_dtype, operands.front().at(multi_index),
                                 operands.back().at(multi_index));
            }};
  }

  Tensor evaluate_expr(const Load& node) {
    const AddressList source_addresses = compute_addresses(node.source);
    const Tensor masked_value = node.masked_value ? evaluate_expr(node.masked_value) : Tensor();
    auto next_pointer = source_addresses.pointers.begin();
    return {source_addresses.shape, [&](const MultiIndex& multi_index) {
              const char* pointer = *next_pointer++;
              return pointer != nullptr ? read_number(node.source.buffer->dtype, pointer)
                                        : masked_value.at(multi_index);
            }};
  }

  Tensor evaluate_expr(const CopyIn& node, const MultiIndex& shape) {
    const EvaluatedSlice strided_slice = evaluate_slice(node.source);
    const MultiIndex offsets = evaluate_scalars(node.offsets);
    const Tensor pad_value = node.pad_value ? evaluate_expr(node.pad_value) : Tensor();
    return {shape, [&](const MultiIndex& multi_index) {
              const auto source_index = strided_slice.to_source_index(multi_index, offsets);
              if (!source_index) return pad_value.at(multi_index);
              return read_number(node.source.buffer->dtype,
                                 get_element_address(node.source.buffer, *source_index, node.source.loc));
            }};
  }

  // Statements.

  Exit execute_node(const Block& block) {
    poll_host();
    for (std::int64_t i = is_resuming_ ? pop_resume_state()[0] : 0; i < std::ssize(block); ++i) {
      loc_ = block[i]->loc;
      if (const Exit exit = std::visit([&](const auto& node) { return execute_node(node); }, block[i]->kind))
        return save_resume_state(exit, {i});
    }
    return {};
  }

  Exit save_resume_state(Exit exit, MultiIndex resume_state) {
    if (suspension) resume_stack_.push_back(std::move(resume_state));
    return exit;
  }

  MultiIndex pop_resume_state() {
    MultiIndex resume_state = std::move(resume_stack_.back());
    resume_stack_.pop_back();
    return resume_state;
  }

  void poll_host() {
    thread_local std::chrono::steady_clock::time_point next_poll_time;
    const auto now = std::chrono::steady_clock::now();
    if (now < next_poll_time) return;
    next_poll_time = now + std::chrono::milliseconds(50);
    host_.poll();
  }

  Exit assign_var(const Var& var, const Expr& value) {
    values_[var.get()] = evaluate_expr(value);
    return {};
  }

  Exit execute_node(const Let& node) { return assign_var(node.var, node.value); }
  Exit execute_node(const Assign& node) { return assign_var(node.var, node.value); }

  Exit execute_node(const Allocate& node) {
    const DType dtype = node.buffer->dtype;
    Memory& memory = memories_[node.buffer.get()];
    memory.view = ArrayView(nullptr, dtype, evaluate_shape(node.shape, get_dtype_size(dtype)));
    const bool is_dynamic = node.is_block_shared && !get_static_size(node.shape);
    std::vector<char>& storage = node.is_block_shared
                                     ? shared_memory_[is_dynamic ? nullptr : node.buffer.get()].owned_bytes
                                     : memory.owned_bytes;
    if (!node.is_block_shared) storage.clear();
    storage.resize(is_dynamic ? grid_.shared_bytes : memory.view.size() * get_dtype_size(dtype));
    memory.view.data = storage.data();
    return {};
  }

  Exit execute_node(const Alias& node) {
    const ArrayView view(memories_.at(node.buffer->base.get()).view.data, node.buffer->dtype,
                         evaluate_scalars(node.shape));
    memories_[node.buffer.get()].view = view;
    return {};
  }

  Exit execute_node(const Store& node) {
    const Tensor value = evaluate_expr(node.value);
    const AddressList destination_addresses = compute_addresses(node.destination);
    auto next_pointer = destination_addresses.pointers.begin();
    for_each_index(destination_addresses.shape, [&](const MultiIndex& multi_index) {
      if (char* pointer = *next_pointer++) write_number(value.at(multi_index), pointer);
    });
    return {};
  }

  Exit execute_node(const CopyOut& node) {
    const Tensor value = evaluate_expr(node.value);
    const EvaluatedSlice strided_slice = evaluate_slice(node.destination);
    const MultiIndex offsets = evaluate_scalars(node.offsets);
    for_each_index(offsets.empty() ? strided_slice.shape : value.shape, [&](const MultiIndex& multi_index) {
      const auto source_index = strided_slice.to_source_index(multi_index, offsets);
      if (source_index)
        write_number(value.at(multi_index),
                     get_element_address(node.destination.buffer, *source_index, node.destination.loc));
    });
    return {};
  }

  Exit execute_node(const Atomic& node) {
    const DType dtype = node.old_value.dtype();
    const Tensor value = evaluate_expr(node.value);
    const Tensor expected_value = node.expected_value ? evaluate_expr(node.expected_value) : Tensor();
    const AddressList destination_addresses = compute_addresses(node.destination);
    auto next_pointer = destination_addresses.pointers.begin();
    values_[node.old_value.get()] = Tensor(destination_addresses.shape, [&](const MultiIndex& multi_index) {
      char* pointer = *next_pointer++;
      if (pointer == nullptr) return make_int64(0).cast_to(dtype);
      const Number old_value = read_number(dtype, pointer);
      Number new_value = value.at(multi_index);
      switch (node.op) {
        case AtomicOp::Add: new_value = evaluate_op(Op::Add, dtype, old_value, new_value); break;
        case AtomicOp::Max: new_value = evaluate_op(Op::Max, dtype, old_value, new_value); break;
        case AtomicOp::Min: new_value = evaluate_op(Op::Min, dtype, old_value, new_value); break;
        case AtomicOp::CompareExchange:
          new_value = old_value.bits == expected_value.at(multi_index).bits ? new_value : old_value;
          break;
        case AtomicOp::Exchange: break;
      }
      write_number(new_value, pointer);
      return old_value;
    });
    return {};
  }

  Exit execute_node(const For& node) {
    const MultiIndex range = is_resuming_ ? pop_resume_state() : evaluate_scalars({node.begin, node.end, node.step});
    const auto [end, step] = std::pair(range[1], range[2]);
    for (WideInt i = range[0]; step > 0 ? i < end : i > end; i += step) {
      values_[node.index.get()] = Tensor(make_int64(static_cast<std::int64_t>(i)));
      const Exit exit = execute_node(node.body);
      if (exit == Jump::Break) break;
      if (exit == Jump::Return) return save_resume_state(exit, {static_cast<std::int64_t>(i), end, step});
    }
    return {};
  }

  Exit execute_node(const Loop& node) {
    for (;;) {
      const Exit exit = execute_node(node.body);
      if (exit == Jump::Break) return {};
      if (exit == Jump::Return) return exit;
    }
  }

  Exit execute_node(const If& node) {
    const std::int64_t condition_value = is_resuming_ ? pop_resume_state()[0] : evaluate_scalar(node.condition);
    return save_resume_state(execute_node(condition_value != 0 ? node.then_block : node.else_block), {condition_value});
  }

  Exit execute_node(const Invoke& node) {
    if (node.primitive == Primitive::Extern)
      throw_error<LaunchError>(loc_, "unknown-device",
                               "the interpreter cannot call the linked function `{}`; use the device \"cpu\"",
                               node.name);
    if (std::exchange(is_resuming_, false)) {
      if (node.result) values_[node.result.get()] = std::move(suspension->result);
      suspension.reset();
      return {};
    }
    suspension = {&node};
    for (const Expr& operand : node.operands) suspension->operands.push_back(evaluate_expr(operand));
    return Jump::Return;
  }

  static Exit execute_node(Jump jump) { return jump; }

  std::string format_message(const Message& message, const std::function<std::string(const Tensor&)>& format_value) {
    std::string text = message.fragments[0];
    for (std::size_t i = 0; i < message.values.size(); ++i)
      text += format_value(evaluate_expr(message.values[i])) + message.fragments[i + 1];
    return text;
  }

  Exit execute_node(const Assert& node) {
    const Tensor condition = evaluate_expr(node.condition);
    for_each_index(condition.shape, [&](const MultiIndex& multi_index) {
      if (condition.at(multi_index).bits != 0) return;
      throw_error<KernelError>(loc_, node.kind, "{}", format_message(node.message, [&](const Tensor& value) {
                                 return to_string(value.at(multi_index));
                               }));
    });
    return {};
  }

  Exit execute_node(const Print& node) {
    host_.write(format_message(node.message, format_tensor));
    return {};
  }

  Exit execute_node(const Evaluate& node) {
    evaluate_expr(node.call);
    return {};
  }

  const Function& function_;
  const Grid& grid_;
  Host& host_;
  Extents block_index_, thread_index_;
  MemoryMap& shared_memory_;
  std::vector<MultiIndex> resume_stack_;  ///< The state of each enclosing block, loop and branch, innermost first.
  bool is_resuming_ = false;
  SourceLoc loc_;
  std::unordered_map<const ExprNode*, Tensor> values_;
  MemoryMap memories_;
};

}  // namespace

std::unique_ptr<Thread> start_thread(const Launch& launch, const Extents& block, const Extents& thread,
                                     MemoryMap& shared_memory) {
  return std::make_unique<Interpreter>(launch, block, thread, shared_memory);
}

}  // namespace kiln::interp
