#include "targets/npu/program.h"

#include "ir/traverse.h"
#include "passes/check_bounds.h"
#include "passes/simplify.h"
#include "schedule/shrink_locals.h"
#include "targets/scratchpad/pipeline.h"

namespace kiln::npu {

NpuProgram::NpuProgram(const ir::Function& kernel, const runtime::Variant& variant, const scratchpad::Machine& target)
    : machine(target), sites{{"scalar access", kernel.loc}} {
  Selection selection;
  targets::PassRunner run_pass = scratchpad::start_lowering(kernel, variant, machine);
  run_pass("shrink_locals", schedule::shrink_locals);
  run_pass("check_bounds", passes::check_bounds);
  run_pass("simplify", passes::simplify);
  run_pass.bufferize(nullptr);
  run_pass("select_instructions",
           [&](const ir::Function& input_function) { return select_instructions(input_function, machine, selection); });
  function = run_pass.take_verified_function();

  std::unordered_map<ir::StorageId, ir::Shape> shapes;
  for (const ir::Param& param : function.params) {
    if (const auto* array = param.as_array()) shapes[array->buffer.get()] = array->shape;
  }
  walk_preorder(function.body, [&](const ir::Stmt& stmt) {
    if (const auto [buffer, shape] = get_declared_buffer(stmt); buffer) shapes[buffer.get()] = *shape;
    const auto it = selection.find(stmt.operator->());
    if (it == selection.end()) return;
    const auto& [pipe, name, is_dma] = it->second;
    instructions[it->first] = {
        pipe, static_cast<std::uint32_t>(sites.size()),
        is_dma ? nullptr : std::make_unique<Routine>(stmt, pipe, function, variant, shapes, machine)};
    sites.push_back({name, stmt->loc});
  });
  planner.emplace(function, machine, [&](const ir::Stmt& stmt) {
    const auto it = instructions.find(stmt.operator->());
    return it != instructions.end() ? std::optional(it->second.pipe) : std::nullopt;
  });
}

}  // namespace kiln::npu
