#include <gtest/gtest.h>

#include "driver/func_state.h"
#include "targets/npu/machine.h"
#include "targets/npu/program.h"

namespace kiln {
namespace {

using scratchpad::InstructionStream;
using scratchpad::max_pipes;

enum Removal : std::uint8_t { Set = 1, Wait = 2, Both = Set | Wait };

/// Removes the set, the wait or both of flag `flag_index`. Returns false if `stream` has no such flag.
bool remove_flag(InstructionStream& stream, std::size_t flag_index, Removal removal) {
  for (int source_pipe = 0; source_pipe < max_pipes; ++source_pipe) {
    for (int target_pipe = 0; target_pipe < max_pipes; ++target_pipe) {
      auto& setters = stream.flags[source_pipe][target_pipe];
      if (flag_index >= setters.size()) {
        flag_index -= setters.size();
        continue;
      }
      if ((removal & Set) != 0) setters.erase(setters.begin() + static_cast<std::ptrdiff_t>(flag_index));
      for (const std::uint32_t step_index : stream.queues[target_pipe]) {
        scratchpad::Step& step = stream.steps[step_index];
        if (step.is_waiting_for(source_pipe) && flag_index-- == 0 && (removal & Wait) != 0)
          step.wait_mask &= ~(1 << source_pipe);
      }
      return true;
    }
  }
  return false;
}

class EveryFlagIsNeeded : public testing::TestWithParam<const char*> {};

TEST_P(EveryFlagIsNeeded, OnTheNpu) {
  std::vector<float> x(1024, 1);
  std::vector<float> y(1024);
  const std::array<Argument, 2> arguments{ArrayView(x.data(), {64, 16}), ArrayView(y.data(), {64, 16})};
  const Func func = Kernel::parse({GetParam()}).specialize(arguments);
  const scratchpad::Machine machine = npu::parse_machine_description().machine;
  std::size_t flag_index = 0;
  Removal removal = Both;
  bool has_removed = false;
  const auto executable = make_executable(
      std::make_unique<npu::NpuProgram>(func.state().function, func.get_sample_arguments().variant, machine),
      [&](InstructionStream& stream) { has_removed = remove_flag(stream, flag_index, removal); });
  const auto run_and_get_error_kind = [&]() -> std::string {
    try {
      runtime::Statistics statistics;
      executable->run({}, arguments, Host::get_or_default(nullptr), statistics);
    } catch (const KernelError& error) {
      return error.diagnostic().kind;
    }
    return "ran";
  };
  for (;; ++flag_index) {
    removal = Both;
    const std::string pair_error_kind = run_and_get_error_kind();
    EXPECT_EQ(pair_error_kind, has_removed ? "hazard" : "ran") << flag_index;
    if (!has_removed) break;
    for (const Removal partial_removal : {Set, Wait}) {
      removal = partial_removal;
      const std::string kind = run_and_get_error_kind();
      EXPECT_TRUE(kind == "hazard" || (partial_removal == Set && kind == "deadlock")) << flag_index << ": " << kind;
    }
  }
  EXPECT_GT(flag_index, 10U);
}

INSTANTIATE_TEST_SUITE_P(Kernels, EveryFlagIsNeeded,
                         testing::Values(R"(
def softmax(x, y):
    for row in kiln.range(0, 64, 8, unroll_factor=2, parallel=True):
        kiln.copy_out(kiln.softmax(kiln.copy_in(x, [row, 0], [8, 16])), y, [row, 0])
)",
                                         R"(
def matmul(x, y):
    for row in range(0, 64, 32):
        accumulator = kiln.zeros([32, 16], "float32")
        for k in kiln.range(0, 64, 16, unroll_factor=2):
            accumulator += kiln.copy_in(x, [row, 0], [32, 16]) @ kiln.exp(kiln.copy_in(x, [k, 0], [16, 16]))
        kiln.copy_out(accumulator, y, [row, 0])
)",
                                         R"(
def through_global_memory(x, y):
    for row in kiln.range(1, 9, unroll_factor=3):
        y[row] = y[row - 1] + x[row]
)"));

}  // namespace
}  // namespace kiln
