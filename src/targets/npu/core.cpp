#include "targets/npu/core.h"

#include <cstring>

#include "ir/build.h"
#include "runtime/processor.h"
#include "support/number.h"
#include "support/stated_limits.h"
#include "targets/scratchpad/dma.h"
#include "targets/scratchpad/pipes.h"
#include "targets/scratchpad/sequencer.h"
#include "targets/scratchpad/synchronizer.h"

namespace kiln::npu {
namespace {

using namespace scratchpad;

/// The maximum number of instructions that are issued but not yet executed.
constexpr std::size_t max_pending_instructions = 1024;
/// The value of uninitialized memory.
constexpr char poison_byte = '\xCD';

/// Returns `bytes` of thread-local memory, which the cores that one host thread simulates reuse in sequence.
char* get_thread_storage(std::size_t bytes) {
  constexpr std::size_t max_retained_bytes = 4 << 20;
  thread_local std::vector<char> thread_storage;
  if (thread_storage.size() < bytes + runtime::cache_line_bytes || thread_storage.size() > max_retained_bytes)
    thread_storage = std::vector<char>(bytes + runtime::cache_line_bytes, poison_byte);
  return thread_storage.data() + (-std::bit_cast<std::uintptr_t>(thread_storage.data()) % runtime::cache_line_bytes);
}

std::int64_t sum_aligned_bytes(const std::vector<std::int64_t>& peak_bytes) {
  std::int64_t sum = 0;
  for (const std::int64_t bytes : peak_bytes) sum += round_up(bytes, runtime::cache_line_bytes);
  return sum;
}

class CoreSimulator final : public Sequencer {
 public:
  CoreSimulator(LaunchState& launch, char* memory, Host& launch_host)
      : Sequencer(launch.program.function, launch.plan, launch.grid, launch.arguments,
                  std::bit_cast<std::int64_t>(memory), launch_host),
        launch_(launch),
        machine_(launch.program.machine),
        synchronizer_(machine_),
        pipe_simulator_(machine_, synchronizer_.stream, [this](std::uint32_t step_index) {
          return launch_.program.sites[synchronizer_.stream.steps[step_index].site_index];
        }) {
    for (auto next_address = std::bit_cast<std::int64_t>(memory); const std::int64_t bytes : launch.plan.peak_bytes)
      base_addresses_.push_back(std::exchange(next_address, next_address + round_up(bytes, runtime::cache_line_bytes)));
    base_addresses_[global_memory] = 0;
    for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
      const ir::ArrayParam* array = launch.program.function.params[i].as_array();
      if (array == nullptr) continue;
      const auto& argument_view = std::get<ArrayView>(launch.arguments[i]);
      const ArrayView& view = array->is_flat ? runtime::flatten_view(argument_view) : argument_view;
      bind_array(*array,
                 {global_memory, std::bit_cast<std::int64_t>(view.data),
                  launch.program.planner->is_contended(array->buffer.get()), view.rank, view.shape, view.strides});
    }
  }

  InstructionStream run_assigned_blocks(int core_index) {
    run_blocks(core_index, machine_.core_count);
    if (operation_count > 0) add_step({}, {});
    if (launch_.stream_mutator) launch_.stream_mutator(synchronizer_.stream);
    flush_pending();
    launch_.statistics.add("load_nbytes", loaded_bytes_);
    launch_.statistics.add("store_nbytes", stored_bytes_);
    return std::move(synchronizer_.stream);
  }

 private:
  struct PendingCopy {
    DmaInstruction dma;
    int memory_index;
    bool is_load, is_contended;
    Number pad_value;
  };

  struct PendingCall {
    const Routine* routine;
    std::vector<Argument> arguments;
    std::vector<MemoryAccess> accesses;
  };

  using Payload = std::variant<std::monostate, PendingCopy, PendingCall>;

  [[nodiscard]] char* get_host_pointer(int memory_index, std::int64_t address) const {
    return std::bit_cast<char*>(base_addresses_[memory_index] + address);
  }

  std::uint32_t add_step(Step step, std::span<const MemoryAccess> accesses, Payload payload = {}) {
    step.issue_cycles = static_cast<float>(static_cast<double>(std::exchange(operation_count, 0) + 1) /
                                           machine_.pipes[issue_pipe].rate);
    const std::uint32_t step_index = synchronizer_.add_step(step, accesses);
    if (step_index >= first_pending_index_ + pending_payloads_.size()) pending_payloads_.push_back(std::move(payload));
    if (pending_payloads_.size() >= max_pending_instructions) flush_pending();
    return step_index;
  }

  void flush_pending() override {
    if (pending_payloads_.empty()) return;
    launch_.instruction_count += std::ssize(pending_payloads_);
    if (launch_.instruction_count > limits::max_simulated_instructions)
      throw_error<KernelError>(
          launch_.program.function.loc, "launch-limit",
          "a simulated launch may have at most 2**24 instructions; use larger tiles or smaller arrays");
    pipe_simulator_.run_pending_steps([&](std::uint32_t step_index) {
      Payload& payload = pending_payloads_[step_index - first_pending_index_];
      if (const auto* copy = std::get_if<PendingCopy>(&payload)) execute_copy(step_index, *copy);
      if (auto* call = std::get_if<PendingCall>(&payload)) execute_call(step_index, *call);
    });
    first_pending_index_ += pending_payloads_.size();
    pending_payloads_.clear();
    host.poll();
  }

  void* access_element(const TensorDescriptor& descriptor, const MemoryAccess& element) override {
    const Step step{.cycles = static_cast<float>(machine_.pipes[issue_pipe].latency)};
    const std::uint32_t step_index = add_step(step, {&element, descriptor.is_contended ? 1U : 0U});
    flush_pending();
    if (descriptor.is_contended) pipe_simulator_.check_access(step_index, element);
    if (element.memory_index == global_memory)
      (element.is_write ? stored_bytes_ : loaded_bytes_) += element.end - element.begin;
    return get_host_pointer(element.memory_index, element.begin);
  }

  bool try_issue(const ir::Stmt& stmt) override {
    const auto it = launch_.program.instructions.find(stmt.operator->());
    if (it == launch_.program.instructions.end()) return false;
    const auto& [pipe, site, routine] = it->second;
    const Step step{.pipe = static_cast<std::uint8_t>(pipe), .site_index = site};
    routine ? issue_routine(step, *routine) : issue_dma(step, *stmt.as<ir::CopyOut>());
    return true;
  }

  TensorDescriptor slice_tensor(const ir::Buffer& buffer, const ir::StridedSlice& strided_slice) {
    const TensorDescriptor& descriptor = get_tensor(buffer);
    TensorDescriptor slice_descriptor{descriptor.memory_index, descriptor.address, descriptor.is_contended,
                                      static_cast<int>(strided_slice.axes.size())};
    for (int axis = 0; axis < slice_descriptor.rank; ++axis)
      slice_descriptor.shape[axis] = evaluate_integer(strided_slice.axes[axis].extent);
    // The origin and steps of an empty slice, and the step of an axis with one element, may be arbitrary.
    if (std::count(slice_descriptor.shape.begin(), slice_descriptor.shape.begin() + slice_descriptor.rank, 0) > 0)
      return slice_descriptor;
    for (int axis = 0; axis < descriptor.rank; ++axis)
      slice_descriptor.address += evaluate_integer(strided_slice.origin[axis]) * descriptor.strides[axis];
    for (int axis = 0; axis < slice_descriptor.rank; ++axis) {
      const ir::StridedSlice::Axis& slice_axis = strided_slice.axes[axis];
      if (slice_axis.source_axis && slice_descriptor.shape[axis] > 1)
        slice_descriptor.strides[axis] =
            evaluate_integer(slice_axis.step) * descriptor.strides[*slice_axis.source_axis];
    }
    return slice_descriptor;
  }

  void issue_dma(Step step, const ir::CopyOut& copy_out) {
    const ir::CopyIn& copy_in = *copy_out.value.as<ir::CopyIn>();
    const bool is_load = step.pipe == load_pipe;
    const ir::Region& region = is_load ? copy_in.source : copy_out.destination;
    const std::vector<ir::Expr>& offsets = is_load ? copy_in.offsets : copy_out.offsets;
    const TensorDescriptor& tile = get_tensor(is_load ? copy_out.destination.buffer : copy_in.source.buffer);
    const TensorDescriptor global_tensor = slice_tensor(region.buffer, region.strided_slice);
    Transfer transfer{global_tensor.address, tile.address, get_dtype_size(region.buffer->dtype)};
    for (int axis = 0; axis < tile.rank; ++axis) {
      const WideInt offset = offsets.empty() ? 0 : evaluate_integer(offsets[axis]);
      const auto clamp_to_tile = [&](WideInt tile_index) {
        return static_cast<std::int64_t>(std::clamp<WideInt>(tile_index, 0, tile.shape[axis]));
      };
      const std::int64_t first_index = clamp_to_tile(-offset);
      const std::int64_t end_index = clamp_to_tile(global_tensor.shape[axis] - offset);
      transfer.axes.push_back({first_index, end_index - first_index, tile.shape[axis] - end_index,
                               global_tensor.strides[axis], tile.strides[axis]});
      if (end_index > first_index)
        transfer.global_address += static_cast<std::int64_t>(offset + first_index) * global_tensor.strides[axis];
    }
    const Number pad_value = is_load && copy_in.pad_value ? evaluate_expr(copy_in.pad_value)
                                                          : make_integer(DType::Int64, 0).cast_to(region.buffer->dtype);
    split_transfer(std::move(transfer), machine_.dma_limits, [&](const DmaInstruction& dma) {
      if (!is_load && dma.get_transferred_bytes() == 0) return;
      const PendingCopy copy{dma, tile.memory_index, is_load, global_tensor.is_contended, pad_value};
      // Global memory is accessed in bursts.
      const std::int64_t element_pitch = std::min(std::abs(dma.columns.global_stride), machine_.row_alignment);
      const std::int64_t row_bytes =
          round_up(dma.columns.count * std::max(element_pitch, dma.columns.chip_stride), machine_.row_alignment);
      step.global_bytes = static_cast<float>(dma.rows.count * row_bytes);
      step.cycles = static_cast<float>(machine_.pipes[step.pipe].compute_cycles(dma.rows.count * row_bytes));
      add_step(step, get_copy_accesses(copy), copy);
    });
  }

  static std::vector<MemoryAccess> get_copy_accesses(const PendingCopy& copy) {
    std::vector<MemoryAccess> accesses{copy.dma.get_chip_access(copy.memory_index, copy.is_load)};
    if (copy.is_contended) copy.dma.add_global_accesses(accesses, copy.is_load);
    return accesses;
  }

  void execute_copy(std::uint32_t step_index, const PendingCopy& copy) {
    const auto& [global_address, chip_address, rows, columns] = copy.dma;
    const std::int64_t element_bytes = get_dtype_size(copy.pad_value.dtype);
    const std::vector<MemoryAccess> accesses = get_copy_accesses(copy);
    check_invariant(chip_address >= 0 && accesses[0].end <= launch_.plan.peak_bytes[copy.memory_index],
                    "a transfer lies outside its buffer");
    for (const MemoryAccess& access : accesses) pipe_simulator_.check_access(step_index, access);
    std::int64_t pad_bits = 0;
    write_number(copy.pad_value, &pad_bits);
    for (std::int64_t row = -rows.pad_before; row < rows.count + rows.pad_after; ++row) {
      char* chip_row = get_host_pointer(copy.memory_index, chip_address + ((row + rows.pad_before) * rows.chip_stride));
      const auto fill_padding = [&](std::int64_t first_index, std::int64_t end_index) {
        for (std::int64_t i = first_index; copy.is_load && i < end_index; ++i)
          std::memcpy(chip_row + (i * element_bytes), &pad_bits, element_bytes);
      };
      const bool is_transferred = row >= 0 && row < rows.count;
      fill_padding(0, is_transferred ? columns.pad_before : columns.get_padded_extent());
      if (!is_transferred) continue;
      fill_padding(columns.pad_before + columns.count, columns.get_padded_extent());
      const std::int64_t run_length = columns.global_stride == element_bytes ? columns.count : 1;
      for (std::int64_t i = 0; i < columns.count; i += run_length) {
        char* global_element =
            get_host_pointer(global_memory, global_address + (row * rows.global_stride) + (i * columns.global_stride));
        char* chip_element = chip_row + ((columns.pad_before + i) * element_bytes);
        std::memcpy(copy.is_load ? chip_element : global_element, copy.is_load ? global_element : chip_element,
                    run_length * element_bytes);
      }
    }
    (copy.is_load ? loaded_bytes_ : stored_bytes_) += copy.dma.get_transferred_bytes();
  }

  void issue_routine(Step step, const Routine& routine) {
    PendingCall call{&routine};
    call.arguments.reserve(routine.operands.size() + routine.scalars.size());
    for (const auto& [buffer, is_written, strided_slice] : routine.operands) {
      const TensorDescriptor& descriptor = get_tensor(buffer);
      ArrayView view;
      std::tie(view.dtype, view.rank, view.shape, view.strides) =
          std::tie(buffer->dtype, descriptor.rank, descriptor.shape, descriptor.strides);
      view.data = get_host_pointer(descriptor.memory_index, descriptor.address);
      call.arguments.emplace_back(view);
      if (descriptor.is_contended)
        call.accesses.push_back((strided_slice ? slice_tensor(buffer, *strided_slice) : descriptor)
                                    .get_access_range(buffer->dtype, is_written));
    }
    for (const ir::Expr& scalar : routine.scalars) call.arguments.emplace_back(Constant(evaluate_expr(scalar)));
    const std::int64_t saved_operation_count = operation_count;
    const std::int64_t work = evaluate_integer(routine.work);
    operation_count = saved_operation_count;
    step.cycles = static_cast<float>(machine_.pipes[step.pipe].compute_cycles(work));
    if (routine.reads_global || routine.writes_global) step.global_bytes = static_cast<float>(work);
    const std::vector<MemoryAccess> accesses = call.accesses;
    if (step.pipe != issue_pipe) return void(add_step(step, accesses, std::move(call)));
    const std::uint32_t step_index = add_step(step, accesses);
    flush_pending();
    execute_call(step_index, call);
  }

  void execute_call(std::uint32_t step_index, PendingCall& call) {
    for (const MemoryAccess& access : call.accesses) pipe_simulator_.check_access(step_index, access);
    const std::int64_t bytes = call.routine->run(std::move(call.arguments), host, launch_.statistics);
    if (call.routine->reads_global) loaded_bytes_ += bytes;
    if (call.routine->writes_global) stored_bytes_ += bytes;
  }

  LaunchState& launch_;
  const Machine& machine_;
  Synchronizer synchronizer_;
  PipeSimulator pipe_simulator_;
  std::vector<std::int64_t> base_addresses_;  ///< The host address of each memory.
  std::vector<Payload> pending_payloads_;
  std::size_t first_pending_index_ = 0;
  std::int64_t loaded_bytes_ = 0, stored_bytes_ = 0;
};

}  // namespace

InstructionStream run_core(LaunchState& launch, int core_index, Host& host) {
  const runtime::DefaultFloatMode float_mode;
  return CoreSimulator(launch, get_thread_storage(sum_aligned_bytes(launch.plan.peak_bytes)), host)
      .run_assigned_blocks(core_index);
}

}  // namespace kiln::npu
