#include "targets/vta/program.h"

#include "targets/scratchpad/pipeline.h"
#include "targets/tile_pipeline.h"
#include "targets/vta/inline_scalars.h"
#include "targets/vta/isa.h"
#include "targets/vta/reuse_operand_buffers.h"

namespace kiln::vta {

namespace {

/// Lowers tiles to loops, and places the resulting temporaries in the accumulator memory.
void lower_tiles(targets::PassRunner& run_pass) {
  walk_preorder(run_pass.function().body, [](const ir::Stmt& stmt) {
    for_each_operand(stmt, [&](const ir::Expr& operand) {
      if (contains(operand, [](const ir::Expr& subexpr) { return subexpr.as<ir::Matmul>() != nullptr; }))
        throw_error(stmt->loc, "unsupported-operation",
                    R"(VTA has no `@`; write the sum of products of "inp" and "wgt" in loops)");
    });
  });
  struct TemporaryPlacer final : ir::Rewriter {
    ir::StorageSet original_buffers;

    void visit_stmt(const ir::Stmt& stmt, ir::Block& out) override {
      ir::StmtKind kind = rebuild_node(stmt)->kind;
      auto* array = std::get_if<ir::Allocate>(&kind);
      if (array != nullptr && !original_buffers.contains(array->buffer.get())) array->scope = "acc";
      out.emplace_back(std::move(kind), stmt->loc);
    }
  } placer;
  placer.original_buffers = compute_effects(run_pass.function().body).declarations;
  targets::run_tile_pipeline(run_pass, {});
  run_pass("place_temporaries", [&](const ir::Function& function) { return placer.visit_block(function.body); });
}

}  // namespace

VtaProgram::VtaProgram(const ir::Function& kernel, const runtime::Variant& variant) : sites{{"finish", kernel.loc}} {
  targets::PassRunner run_pass = scratchpad::start_lowering(kernel, variant, get_machine());
  run_pass("inline_scalars", inline_scalars);
  lower_tiles(run_pass);
  run_pass("inline_scalars", inline_scalars);
  run_pass("reuse_operand_buffers", reuse_operand_buffers);
  run_pass("split_operations", split_operations);
  run_pass("distribute_loops", distribute_loops);
  function = run_pass.take_verified_function();
  effects = compute_effects(function.body);
  nests = find_nests(function);

  using Kind = Operation::Kind;
  for (const auto& [stmt, nest] : nests) {
    const Operation& operation = nest.operation;
    constexpr std::array kind_names{"load", "store", "fill", "", "gemm"};
    site_indices[&nest] = sites.size();
    sites.push_back({fmt::format("{} {}",
                                 operation.kind == Kind::Alu ? get_op_info(operation.op).name
                                                             : kind_names.at(static_cast<int>(operation.kind)),
                                 operation.target.buffer->name),
                     nest.loc});
  }
  const BufferScopes scopes(function.body);
  planner.emplace(function, get_machine(), [&](const ir::Stmt& stmt) -> std::optional<int> {
    const auto it = nests.find(stmt.operator->());
    if (it == nests.end()) return std::nullopt;
    const int memory_index = scopes.get_memory(it->second.operation.target.buffer);
    return memory_index == acc_memory                  ? compute_pipe
           : memory_index == scratchpad::global_memory ? scratchpad::store_pipe
                                                       : scratchpad::load_pipe;
  });
}

}  // namespace kiln::vta
