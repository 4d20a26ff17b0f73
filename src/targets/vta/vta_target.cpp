// The VTA simulator as a device.
#include "ir/printer.h"
#include "targets/scratchpad/timeline.h"
#include "targets/target.h"
#include "targets/vta/program.h"
#include "targets/vta/simulator.h"

namespace kiln {
namespace {

class VtaExecutable final : public Executable {
 public:
  VtaExecutable(const ir::Function& function, const runtime::Variant& variant) : program_(function, variant) {}

  void run(Grid grid, Arguments arguments, Host& host, runtime::Statistics& statistics) const override {
    vta::Assembly assembly = assemble_launch(program_, grid, arguments, host);
    const vta::SimulationResult result = vta::simulate_stream(assembly.instructions, assembly.dram, true,
                                                              assembly.instruction_sites, program_.sites, host);
    assembly.copy_results(program_, arguments);
    for (const auto& [name, count] : result.counters) statistics.add(name, count);
    statistics.trace.add(compute_timeline(vta::get_machine(), {&result.stream, 1}, program_.sites).trace);
  }

 private:
  vta::VtaProgram program_;
};

struct VtaTarget final : Target {
  [[nodiscard]] TargetKind kind() const override { return TargetKind::Accelerator; }
  [[nodiscard]] std::string_view name() const override { return vta::get_machine().name; }
  [[nodiscard]] std::vector<std::string> get_counter_names() const override {
    return {vta::counter_names.begin(), vta::counter_names.end()};
  }

  [[nodiscard]] std::string generate_source(const ir::Function& function, const runtime::Variant& variant,
                                            Arguments /*sample*/) const override {
    return ir::to_string(vta::VtaProgram(function, variant).function);
  }

  [[nodiscard]] std::unique_ptr<Executable> compile(const ir::Function& function, const runtime::Variant& variant,
                                                    std::shared_ptr<Linkage> /*linkage*/) const override {
    return std::make_unique<VtaExecutable>(function, variant);
  }
};

}  // namespace

const Target& get_vta_target() {
  static const VtaTarget target;
  return target;
}

}  // namespace kiln
