// Collection of the text of each compilation stage of a function.
#include "driver/func_state.h"
#include "support/large_stack.h"
#include "support/stopwatch.h"

namespace kiln {

Func::Stages Func::stages(const Device& device) const {
  return ensure_sufficient_stack([&]() -> Func::Stages {
    Stages stages{{"kernel", text()}};
    std::map<std::string, int, std::less<>> occurrence_counts;
    const auto add_stage = [&](std::string_view stage, std::string contents) {
      const int occurrence = ++occurrence_counts[std::string(stage)];
      stages.emplace_back(occurrence == 1 ? std::string(stage) : fmt::format("{}-{}", stage, occurrence),
                          std::move(contents));
    };
    {
      const StageObserver pass_observer([&](std::string_view stage, std::string contents) {
        if (!contents.empty() && !stage.starts_with("print_")) add_stage(stage, std::move(contents));
      });
      add_stage("source", source(device));
    }
    // An NPU's routines are compiled too, but they are internal to the simulator.
    if (device.target().kind() == TargetKind::Accelerator || state_->function.result_buffer) return stages;
    const StageObserver machine_code_observer([&](std::string_view stage, std::string contents) {
      if (stage == "llvm" || stage == "assembly" || stage == "ptx") add_stage(stage, std::move(contents));
    });
    precompile_func(*this, device);
    return stages;
  });
}

}  // namespace kiln
