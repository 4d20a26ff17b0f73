// Each file in tests/golden has a line `# run: pass pass ...`, a kernel, and after `# expect:` the kernel's body after
// those passes. KILN_UPDATE_GOLDENS=1 regenerates the expected output.
#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <sstream>

#include "frontend/elaborate.h"
#include "kiln/files.h"
#include "kiln/kernel.h"
#include "passes/block_sums.h"
#include "passes/check_bounds.h"
#include "passes/expand_atomics.h"
#include "passes/flatten_buffers.h"
#include "passes/fuse_loops.h"
#include "passes/promote_accumulators.h"
#include "passes/remove_dead_code.h"
#include "passes/resolve_annotations.h"
#include "passes/shrink_buffers.h"
#include "passes/simplify.h"
#include "passes/widen_accumulators.h"
#include "passes/widen_halves.h"
#include "schedule/canonicalize.h"
#include "schedule/prove_bounds.h"
#include "schedule/shrink_locals.h"
#include "targets/cpu/passes/distribute_threads.h"
#include "targets/cpu/passes/hoist_checks.h"
#include "targets/cpu/passes/jam_rows.h"
#include "targets/cpu/passes/merge_stores.h"
#include "targets/cpu/passes/partition_loops.h"
#include "targets/cpu/passes/prefetch_ahead.h"
#include "targets/cpu/passes/store_indexed_tiles.h"
#include "targets/cpu/passes/stream_stores.h"
#include "targets/cpu/passes/unroll_short_loops.h"
#include "targets/cpu/passes/vectorize_loops.h"
#include "targets/tile_pipeline.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

void run_pass(const std::string& name, targets::PassRunner& run) {
  static constexpr passes::Simd simd{16, 16};
  static const std::map<std::string, ir::Block (*)(const ir::Function&)> simple_passes{
      {"check_bounds", passes::check_bounds},
      {"expand_atomics", [](const ir::Function& function) { return passes::expand_atomics(function, false); }},
      {"fuse_loops", passes::fuse_loops},
      {"hoist_checks", cpu::hoist_checks},
      {"jam_rows", cpu::jam_rows},
      {"merge_stores", cpu::merge_stores},
      {"partition_loops", cpu::partition_loops},
      {"promote_accumulators", passes::promote_accumulators},
      {"unroll_short_loops", cpu::unroll_short_loops},
      {"prove_bounds", schedule::prove_bounds},
      {"shrink_locals", schedule::shrink_locals},
      {"canonicalize", schedule::canonicalize},
      {"resolve_annotations", [](const ir::Function& function) { return passes::resolve_annotations(function, 2); }},
      {"remove_dead_code", passes::remove_dead_code},
      {"shrink_buffers", passes::shrink_buffers},
      {"simplify", passes::simplify},
      {"store_indexed_tiles", cpu::store_indexed_tiles},
      {"stream_stores", cpu::stream_stores},
      {"widen_halves", passes::widen_halves},
      {"widen_accumulators", passes::widen_accumulators},
      {"remove_dead_fills", passes::remove_dead_fills},
      {"block_sums", [](const ir::Function& function) { return passes::block_sums(function, false); }},
      {"vectorize_loops", [](const ir::Function& function) { return cpu::vectorize_loops(function, simd); }},
      {"distribute_threads", [](const ir::Function& function) { return cpu::distribute_threads(function, 1, 2); }},
      {"prefetch_ahead", [](const ir::Function& function) { return cpu::prefetch_ahead(function, false); }},
  };
  if (name == "flatten_buffers") {
    run(name, passes::flatten_buffers, simd);
  } else if (name == "lower_tiles") {
    targets::run_tile_pipeline(run, {simd});
  } else if (name == "bufferize") {
    passes::RecomputeCostModel cost_model(run.function(), {simd});
    run.bufferize(&cost_model);
  } else {
    run(name, simple_passes.at(name));
  }
}

std::string run_listed_passes(const std::string& text) {
  const Constant kernel = Kernel::parse({text}).as_constant();
  ir::Function function = frontend::elaborate_function(*kernel.as<Constant::Function>(), std::nullopt).function;
  for (ir::Param& param : function.params) {
    if (auto* array = std::get_if<ir::ArrayParam>(&param.kind)) array->contiguous_axis = array->shape.size() - 1;
  }
  targets::PassRunner run(std::move(function));
  std::istringstream names(text.substr(0, text.find('\n')).substr(std::strlen("# run:")));
  std::string name;
  while (names >> name && name != "build_values") run_pass(name, run);
  const std::string printed_ir = name == "build_values" ? to_string(values::build_values(run.take_verified_function()))
                                                        : to_string(run.take_verified_function());
  return printed_ir.substr(printed_ir.find("\n):\n") + 4);
}

class Golden : public testing::TestWithParam<fs::path> {};

TEST_P(Golden, MatchesExpectedOutput) {
  constexpr std::string_view marker = "# expect:\n";
  const std::string text = read_file(GetParam());
  const std::string input = text.substr(0, text.find(marker));
  const std::string actual = input + std::string(marker) + run_listed_passes(input);
  if (get_env_string("KILN_UPDATE_GOLDENS")) std::ofstream(GetParam()) << actual;
  EXPECT_EQ(read_file(GetParam()), actual);
}

INSTANTIATE_TEST_SUITE_P(Passes, Golden,
                         testing::ValuesIn(std::vector<fs::path>(fs::directory_iterator(KILN_GOLDEN_DIRECTORY), {})),
                         [](const auto& test) { return test.param.stem().string(); });

}  // namespace
}  // namespace kiln
