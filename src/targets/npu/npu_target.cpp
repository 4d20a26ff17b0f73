// The NPU simulator as a device.
#include <cmath>

#include "ir/printer.h"
#include "ir/traverse.h"
#include "runtime/tasks.h"
#include "support/global_lock.h"
#include "targets/npu/core.h"
#include "targets/npu/machine.h"
#include "targets/scratchpad/timeline.h"

namespace kiln {
namespace npu {
namespace {

std::string get_peak_counter_name(const scratchpad::Machine::Memory& memory) {
  return (memory.name == "vector" ? "buffer" : memory.name) + "_peak_nbytes";
}

class NpuExecutable final : public Executable {
 public:
  NpuExecutable(std::unique_ptr<NpuProgram> program, StreamMutator stream_mutator)
      : program_(std::move(program)),
        stream_mutator_(std::move(stream_mutator)),
        is_serial_(ir::contains<ir::Print>(program_->function.body) ||
                   ir::contains<ir::Atomic>(program_->function.body)) {
    std::vector<Routine*> routines;
    for (const auto& [stmt, instruction] : program_->instructions) {
      if (instruction.routine) routines.push_back(instruction.routine.get());
    }
    runtime::run_tasks(std::ssize(routines), Host::get_or_default(nullptr),
                       [&](std::int64_t i, Host&) { routines[i]->compile(); });
  }

  void run(Grid grid, Arguments arguments, Host& host, runtime::Statistics& statistics) const override {
    const scratchpad::Machine& machine = program_->machine;
    const scratchpad::BufferPlan plan = program_->planner->compute_plan(grid, arguments);
    LaunchState launch{*program_, plan, grid, arguments, stream_mutator_, statistics};
    std::vector<scratchpad::InstructionStream> streams(
        std::min<std::int64_t>(grid.blocks[0] * grid.blocks[1] * grid.blocks[2], machine.core_count));
    const std::int64_t cores_per_task = is_serial_ ? std::ssize(streams) : 1;
    runtime::run_tasks(std::ssize(streams) / cores_per_task, host, [&](std::int64_t task, Host& task_host) {
      for (auto core = static_cast<int>(task); core < task + cores_per_task; ++core)
        streams[core] = run_core(launch, core, task_host);
    });

    scratchpad::Timeline timeline = compute_timeline(machine, streams, program_->sites);
    statistics.add("cycles", std::llround(timeline.trace.cycles));
    for (std::size_t pipe = 0; pipe < machine.pipes.size(); ++pipe)
      statistics.add(machine.pipes[pipe].name + "_busy_cycles", std::llround(timeline.busy_cycles[pipe]));
    for (std::size_t memory_index = 1; memory_index < machine.memories.size(); ++memory_index)
      statistics.update_max(get_peak_counter_name(machine.memories[memory_index]), plan.peak_bytes[memory_index]);
    statistics.trace.add(std::move(timeline.trace));
  }

 private:
  std::unique_ptr<NpuProgram> program_;
  StreamMutator stream_mutator_;
  bool is_serial_;
};

class NpuTarget final : public Target {
 public:
  explicit NpuTarget(MachineDescription description)
      : machine_(std::move(description.machine)), description_text_(std::move(description.text)) {}

  [[nodiscard]] TargetKind kind() const override { return TargetKind::Accelerator; }
  [[nodiscard]] std::string_view name() const override { return machine_.name; }
  [[nodiscard]] std::string get_machine_description() const override { return description_text_; }

  [[nodiscard]] std::vector<std::string> get_counter_names() const override {
    std::vector<std::string> names{"cycles", "load_nbytes", "store_nbytes"};
    for (const auto& pipe : machine_.pipes) names.push_back(pipe.name + "_busy_cycles");
    for (const auto& memory : std::span(machine_.memories).subspan(1)) names.push_back(get_peak_counter_name(memory));
    return names;
  }

  [[nodiscard]] std::string generate_source(const ir::Function& function, const runtime::Variant& variant,
                                            Arguments /*sample*/) const override {
    return ir::to_string(NpuProgram(function, variant, machine_).function);
  }

  [[nodiscard]] std::unique_ptr<Executable> compile(const ir::Function& function, const runtime::Variant& variant,
                                                    std::shared_ptr<Linkage> /*linkage*/) const override {
    return make_executable(std::make_unique<NpuProgram>(function, variant, machine_));
  }

 private:
  scratchpad::Machine machine_;
  std::string description_text_;
};

}  // namespace

std::unique_ptr<Executable> make_executable(std::unique_ptr<NpuProgram> program, StreamMutator stream_mutator) {
  return std::make_unique<NpuExecutable>(std::move(program), std::move(stream_mutator));
}

}  // namespace npu

const Target& get_npu_target(const SourceText& machine) {
  static auto& targets = *new std::map<std::string, npu::NpuTarget>();
  const npu::MachineDescription description = npu::parse_machine_description(machine);
  const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
  return targets.try_emplace(description.text, description).first->second;
}

}  // namespace kiln
