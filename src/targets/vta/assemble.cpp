// Unrolls a program for one launch. Each nest becomes an iteration box with strides for each operand, from which the
// axes that form the lanes of VTA's elements are split off.
#include <cstring>

#include "support/number.h"
#include "targets/scratchpad/sequencer.h"
#include "targets/vta/encoder.h"
#include "targets/vta/program.h"

namespace kiln::vta {
namespace {

using namespace scratchpad;
using Kind = Operation::Kind;
using OperandStrides = std::array<std::int64_t, 3>;

/// One axis of an iteration box. Its strides are in scalars.
struct BoxAxis {
  std::int64_t pad_before, count, pad_after;
  OperandStrides strides;
};

struct IterationBox {
  OperandStrides base_offsets{};  ///< The target's offset includes its leading padding.
  std::vector<BoxAxis> axes;
};

/// Sorts the axes of `box` by decreasing target stride, and merges adjacent axes that are contiguous in every operand.
void normalize_box(IterationBox& box) {
  std::erase_if(box.axes, [](const BoxAxis& axis) {
    return axis.pad_before + axis.count + axis.pad_after == 1 && axis.count == 1;
  });
  for (BoxAxis& axis : box.axes) {
    if (axis.strides[0] >= 0) continue;
    for (int i = 0; i < 3; ++i) {
      box.base_offsets[i] += (axis.count - 1 + (i == 0 ? axis.pad_before + axis.pad_after : 0)) * axis.strides[i];
      axis.strides[i] = -axis.strides[i];
    }
    std::swap(axis.pad_before, axis.pad_after);
  }
  std::ranges::sort(box.axes, std::greater<>(), &BoxAxis::strides);
  for (auto i = std::ssize(box.axes) - 1; i > 0; --i) {
    BoxAxis& outer_axis = box.axes[i - 1];
    const BoxAxis& inner_axis = box.axes[i];
    bool can_merge = inner_axis.pad_before + inner_axis.pad_after + outer_axis.pad_before + outer_axis.pad_after == 0;
    for (int k = 0; k < 3; ++k) can_merge &= outer_axis.strides[k] == inner_axis.count * inner_axis.strides[k];
    if (!can_merge) continue;
    outer_axis = {0, outer_axis.count * inner_axis.count, 0, inner_axis.strides};
    box.axes.erase(box.axes.begin() + i);
  }
}

void copy_elements(const ArrayView& view, char* dense_data, bool is_copy_to_view) {
  const std::int64_t element_bytes = get_dtype_size(view.dtype);
  const auto copy_axis = [&](const auto& self, char* view_data, int axis) -> void {
    const bool is_contiguous = axis + 1 == view.rank && view.strides[axis] == element_bytes;
    if (axis < view.rank && !is_contiguous) {
      for (std::int64_t i = 0; i < view.shape[axis]; ++i) self(self, view_data + (i * view.strides[axis]), axis + 1);
      return;
    }
    const std::int64_t run_bytes = is_contiguous ? view.shape[axis] * element_bytes : element_bytes;
    std::memcpy(is_copy_to_view ? view_data : dense_data, is_copy_to_view ? dense_data : view_data, run_bytes);
    dense_data += run_bytes;
  };
  if (view.size() > 0) copy_axis(copy_axis, static_cast<char*>(view.data), 0);
}

class Assembler final : public Sequencer {
 public:
  Assembler(const VtaProgram& program, const BufferPlan& plan, const Grid& grid, Arguments arguments,
            std::int64_t workspace, std::string& dram, Host& launch_host)
      : Sequencer(program.function, plan, grid, arguments, workspace, launch_host),
        encoder(dram),
        program_(program),
        dram_(dram) {}

  Encoder encoder;

 private:
  void* access_element(const TensorDescriptor& /*tensor*/, const MemoryAccess& element) override {
    return &dram_[element.begin];
  }

  bool try_issue(const ir::Stmt& stmt) override {
    const auto it = program_.nests.find(stmt.operator->());
    if (it == program_.nests.end()) return false;
    nest_ = &it->second;
    encoder.site_index = program_.site_indices.at(nest_);
    std::optional<IterationBox> box = compute_iteration_box();
    if (!box) return true;
    normalize_box(*box);
    const Kind kind = nest_->operation.kind;
    kind == Kind::Load || kind == Kind::Store ? encode_transfer(*box) : encode_computation(*box);
    return true;
  }

  using IndexRange = std::pair<std::int64_t, std::int64_t>;

  /// Restricts `ranges` to the iterations where all `bounds` are non-negative. Returns false if none remain.
  bool restrict_ranges(std::vector<IndexRange>& ranges, const std::vector<AffineExpr>& bounds) {
    if (std::ranges::any_of(ranges, [](const IndexRange& range) { return range.first >= range.second; })) return false;
    for (const AffineExpr& bound : bounds) {
      const WideInt base = evaluate_integer(bound.base);
      bool is_invariant = true;
      for (std::size_t loop_index = 0; loop_index < ranges.size(); ++loop_index) {
        const WideInt stride = evaluate_integer(bound.strides[loop_index]);
        auto& [low, high] = ranges[loop_index];
        is_invariant &= stride == 0;
        if (stride > 0 && base < 0)
          low = static_cast<std::int64_t>(std::clamp<WideInt>((stride - 1 - base) / stride, low, high));
        if (stride < 0)
          high = static_cast<std::int64_t>(std::clamp<WideInt>(base < 0 ? 0 : (base / -stride) + 1, low, high));
        if (low == high) return false;
      }
      if (is_invariant && base < 0) return false;
    }
    return true;
  }

  void add_operand_layout(IterationBox& box, int operand, const ir::Access& access,
                          const std::vector<IndexRange>& ranges) {
    const TensorDescriptor& descriptor = get_tensor(access.buffer);
    const int element_bytes = get_dtype_size(access.buffer->dtype);
    box.base_offsets[operand] = descriptor.address / element_bytes;
    for (int axis = 0; axis < descriptor.rank; ++axis) {
      const AffineExpr& affine_index = nest_->indices[operand][axis];
      WideInt first_index = evaluate_integer(affine_index.base);
      std::array<WideInt, 2> extreme_offsets{};
      std::vector<std::int64_t> strides;
      for (std::size_t loop_index = 0; loop_index < ranges.size(); ++loop_index) {
        const auto& [low, high] = ranges[loop_index];
        const WideInt stride = evaluate_integer(affine_index.strides[loop_index]);
        first_index += low * stride;
        extreme_offsets[stride < 0 ? 0 : 1] += (high - 1 - low) * stride;
        strides.push_back(high - low > 1 ? static_cast<std::int64_t>(stride) : 0);
      }
      for (const WideInt offset : extreme_offsets)
        check_index(access, axis,
                    static_cast<std::int64_t>(std::clamp<WideInt>(first_index + offset, INT64_MIN, INT64_MAX)));
      box.base_offsets[operand] += static_cast<std::int64_t>(first_index) * descriptor.strides[axis] / element_bytes;
      for (std::size_t loop_index = 0; loop_index < ranges.size(); ++loop_index)
        box.axes[loop_index].strides[operand] += strides[loop_index] * descriptor.strides[axis] / element_bytes;
    }
  }

  std::optional<IterationBox> compute_iteration_box() {
    const Operation& operation = nest_->operation;
    std::vector<IndexRange> write_ranges;
    for (const ir::Expr& iteration_count : nest_->trip_counts)
      write_ranges.emplace_back(0, evaluate_integer(iteration_count));
    if (!restrict_ranges(write_ranges, nest_->guards)) return std::nullopt;
    std::vector<IndexRange> read_ranges = write_ranges;
    has_source_ = operation.source && restrict_ranges(read_ranges, nest_->masks);
    if (!has_source_) read_ranges = write_ranges;
    IterationBox box;
    for (std::size_t loop_index = 0; loop_index < write_ranges.size(); ++loop_index) {
      const auto& [low, high] = read_ranges[loop_index];
      box.axes.push_back({low - write_ranges[loop_index].first, high - low, write_ranges[loop_index].second - high});
    }
    add_operand_layout(box, 0, operation.target, write_ranges);
    if (has_source_) add_operand_layout(box, 1, *operation.source, read_ranges);
    if (operation.weights) add_operand_layout(box, 2, *operation.weights, read_ranges);
    if (has_source_) return box;
    // There is no source to read, so it takes the layout of the target.
    box.base_offsets[1] = box.base_offsets[0];
    for (BoxAxis& axis : box.axes) axis.strides[1] = axis.strides[0];
    return box;
  }

  [[noreturn]] void reject_layout(const std::string& requirement, std::int64_t actual_count,
                                  std::int64_t required_multiple) const {
    const std::string advice = actual_count % required_multiple == 0
                                   ? ", along an unmerged loop with linear indices and conditions"
                                   : fmt::format("; it has {}, and the next valid size is {}", actual_count,
                                                 round_up(actual_count, required_multiple));
    throw_error(nest_->loc, "misaligned-tile", "VTA works on `{}` in whole elements, so it needs {}{}",
                nest_->operation.target.buffer->name, requirement, advice);
  }

  /// Splits `split_count` iterations off the axis of `box` that has these `strides`.
  void split_off_lanes(IterationBox& box, const OperandStrides& strides, std::int64_t split_count,
                       const std::string& requirement) const {
    const auto axis = std::ranges::find(box.axes, strides, &BoxAxis::strides);
    if (axis == box.axes.end()) reject_layout(requirement, 0, split_count);
    for (std::int64_t* length : {&axis->count, &axis->pad_before, &axis->pad_after}) {
      if (*length % split_count != 0) reject_layout(requirement, *length, split_count);
      *length /= split_count;
    }
    for (std::int64_t& stride : axis->strides) stride *= split_count;
    if (axis->pad_before + axis->count + axis->pad_after == 1) box.axes.erase(axis);
  }

  void convert_to_element_units(IterationBox& box, const OperandStrides& units) const {
    const auto divide_by_units = [&](OperandStrides& scalar_counts) {
      for (int i = 0; i < 3; ++i) {
        if (scalar_counts[i] % units[i] != 0)
          reject_layout(fmt::format("rows and offsets that are multiples of {}", units[i]), std::abs(scalar_counts[i]),
                        units[i]);
        scalar_counts[i] /= units[i];
      }
    };
    for (BoxAxis& axis : box.axes) divide_by_units(axis.strides);
    divide_by_units(box.base_offsets);
  }

  void encode_transfer(IterationBox& box) {
    const int memory_index = get_tensor(nest_->operation.target.buffer).memory_index;
    const MemoryType type = memory_index == global_memory ? Out
                            : memory_index == inp_memory  ? Inp
                            : memory_index == wgt_memory  ? Wgt
                                                          : Acc;
    const std::int64_t unit = type == Wgt ? lane_count * lane_count : lane_count;
    split_off_lanes(box, {1, 1, 0}, unit,
                    fmt::format("a multiple of {} values that are adjacent in both the source and the target", unit));
    convert_to_element_units(box, {unit, unit, 1});
    const int chip_operand = type == Out ? 1 : 0;
    if (type == Out)
      std::ranges::stable_sort(box.axes, std::greater<>(), [](const BoxAxis& axis) { return axis.strides[1]; });
    Transfer transfer{box.base_offsets[1 - chip_operand], box.base_offsets[chip_operand], 1};
    for (const BoxAxis& axis : box.axes)
      transfer.axes.push_back(
          {axis.pad_before, axis.count, axis.pad_after, axis.strides[1 - chip_operand], axis.strides[chip_operand]});
    if (!has_source_) transfer.axes.push_back({.pad_before = 1, .count = 0, .global_stride = 1, .chip_stride = 1});
    encoder.encode_transfer(type, transfer);
  }

  void encode_computation(IterationBox& box) {
    const Operation& operation = nest_->operation;
    if (operation.kind == Kind::Gemm) {
      split_off_lanes(box, {1, 0, lane_count}, lane_count,
                      "16 adjacent results that take successive rows of a 16 x 16 block of weights");
      split_off_lanes(box, {0, 1, 1}, lane_count,
                      "a sum over 16 values that are adjacent in both the inputs and the weights");
    } else {
      split_off_lanes(box, {1, 1, 0}, lane_count, "a multiple of 16 values that are adjacent in each operand");
    }
    convert_to_element_units(box, {lane_count, lane_count, lane_count * lane_count});
    std::vector<StepLoop> loops;
    for (const BoxAxis& axis : box.axes) loops.push_back({axis.count, axis.strides});
    const auto emit_steps = [&](const Instruction& prototype) {
      encoder.encode_steps(prototype, {box.base_offsets[0], box.base_offsets[1], box.base_offsets[2]}, loops);
    };
    const auto emit_alu_immediate = [&](AluOpcode opcode, std::int64_t imm) {
      emit_steps({.opcode = Alu, .alu_opcode = opcode, .use_imm = 1, .imm = imm});
    };
    if (operation.kind == Kind::Gemm) return emit_steps({.opcode = Gemm});
    const AluOpcode opcode = operation.op == ir::Op::Min   ? Min
                             : operation.op == ir::Op::Max ? Max
                             : operation.op == ir::Op::Add ? Add
                                                           : Shr;
    if (!operation.immediate) return emit_steps({.opcode = Alu, .alu_opcode = opcode});
    const std::int64_t value = evaluate_integer(operation.immediate);
    const std::int64_t low_half = static_cast<std::int16_t>(value);
    if (operation.kind == Kind::Fill) {
      emit_steps({.opcode = Gemm, .reset = 1});
      if (value != low_half)
        emit_alu_immediate(Add, static_cast<std::int16_t>((value - low_half) >> 16)), emit_alu_immediate(Shr, -16);
      if (low_half != 0) emit_alu_immediate(Add, low_half);
    } else if (opcode == Shr) {
      // The hardware supports shift amounts from -16 to 15.
      const bool is_left = operation.op == ir::Op::ShiftLeft;
      std::int64_t remaining_shift = value >= 0 && value < 32 ? value : is_left ? 32 : 31;
      do {
        const std::int64_t shift_amount = std::min<std::int64_t>(remaining_shift, is_left ? 16 : 15);
        emit_alu_immediate(Shr, is_left ? -shift_amount : shift_amount);
        remaining_shift -= shift_amount;
      } while (remaining_shift > 0);
    } else if (value != low_half) {
      throw_error<LaunchError>(nest_->loc, "unsupported-operation",
                               "VTA's immediates have 16 bits, but the value is {}; store it in a tensor", value);
    } else {
      emit_alu_immediate(opcode, value);
    }
  }

  const VtaProgram& program_;
  std::string& dram_;
  const OperationNest* nest_ = nullptr;
  bool has_source_ = false;
};

}  // namespace

Assembly assemble_launch(const VtaProgram& program, const Grid& grid, Arguments arguments, Host& host) {
  const BufferPlan plan = program.planner->compute_plan(grid, arguments);
  const Machine::Memory& dram = get_machine().memories[global_memory];
  Assembly assembly;
  std::int64_t end = 0;
  for (const Argument& argument : arguments) {
    assembly.addresses.push_back(end);
    if (const auto* view = std::get_if<ArrayView>(&argument))
      end += round_up(view->size() * get_dtype_size(view->dtype), dram.alignment);
  }
  if (end + plan.peak_bytes[global_memory] > dram.capacity_bytes)
    throw_error<LaunchError>({}, "out-of-memory", "the arrays need {} bytes, but VTA's DRAM has 2 GiB",
                             end + plan.peak_bytes[global_memory]);
  assembly.dram.resize(end + plan.peak_bytes[global_memory] + memory_infos[Wgt].dram_bytes);
  Assembler assembler(program, plan, grid, arguments, end, assembly.dram, host);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const ir::ArrayParam* array = program.function.params[i].as_array();
    if (array == nullptr) continue;
    const auto& argument_view = std::get<ArrayView>(arguments[i]);
    const ArrayView& view = array->is_flat ? runtime::flatten_view(argument_view) : argument_view;
    if (array->role != ir::ParamRole::Output || !program.effects.reads.contains(array->buffer.get()))
      copy_elements(view, &assembly.dram[assembly.addresses[i]], false);
    const ArrayView dense_view(nullptr, view.dtype, std::span(view.shape).first(view.rank));
    assembler.bind_array(*array,
                         {global_memory, assembly.addresses[i], true, view.rank, view.shape, dense_view.strides});
  }
  assembler.run_blocks(0, 1);
  assembler.encoder.site_index = 0;
  assembly.instructions = assembler.encoder.finish_stream();
  assembly.instruction_sites = std::move(assembler.encoder.instruction_sites);
  return assembly;
}

void Assembly::copy_results(const VtaProgram& program, Arguments arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const ir::ArrayParam* array = program.function.params[i].as_array();
    if (array == nullptr || !program.effects.writes.contains(array->buffer.get())) continue;
    const auto& argument_view = std::get<ArrayView>(arguments[i]);
    copy_elements(array->is_flat ? runtime::flatten_view(argument_view) : argument_view, &dram[addresses[i]], true);
  }
}

}  // namespace kiln::vta
