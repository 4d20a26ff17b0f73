#include "spmd/compile_kernel.h"

#include <fmt/ranges.h>
#include <llvm/IR/DebugInfo.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Verifier.h>

#include "jit/disk_cache.h"
#include "spmd/job.h"
#include "support/stopwatch.h"

namespace kiln::spmd {
namespace {

/// Runs on the code of one thread. No pass here may duplicate a block to remove a branch: its lanes would not
/// reconverge.
constexpr const char* thread_passes =
    "globaldce,function(early-cse<memssa>,simplifycfg,instcombine<no-verify-fixpoint>,lower-constant-intrinsics,"
    "loop-mssa(licm<no-allowspeculation>,loop-rotate,licm),simplifycfg,loop(loop-deletion,loop-unroll-full),"
    "sroa<modify-cfg>,gvn<no-pre;no-load-pre>,instcombine<no-verify-fixpoint>,loop-mssa(licm),dse,adce,"
    "simplifycfg<hoist-common-insts;sink-common-insts;bonus-inst-threshold=4>,instcombine<no-verify-fixpoint>,"
    "scalarizer<load-store>)";
constexpr const char* loop_structuring_passes = "function(lower-switch,fix-irreducible,loop-simplify,lcssa)";
constexpr const char* dead_code_passes = "function(mem2reg,adce)";
/// Omits `instcombine`, which would turn masks back into `i1` vectors, which only AVX-512 supports natively.
constexpr const char* gang_passes =
    "always-inline,globaldce,function(sroa<preserve-cfg>,sccp,instsimplify,early-cse<memssa>,"
    "simplifycfg<no-speculate-blocks;bonus-inst-threshold=0>,loop-mssa(licm),early-cse,adce)";

class SpmdPipeline {
 public:
  explicit SpmdPipeline(Job& job) : job_(job) {}

  void operator()(std::string_view name, void (*pass)(Job&)) {
    pass(job_);
    finish_pass(name);
  }

  void operator()(std::string_view name, std::string_view passes) {
    job_.backend.run_passes(job_.module, passes);
    finish_pass(name);
  }

  void verify_module(std::string_view name) const {
    std::string messages;
    llvm::raw_string_ostream stream(messages);
    if (llvm::verifyModule(job_.module, &stream))
      throw_internal_error(fmt::format("{} produced invalid IR: {}", name, messages));
  }

 private:
  void finish_pass(std::string_view name) {
    stopwatch_.record_lap(name, [&] {
      std::string text;
      llvm::raw_string_ostream(text) << job_.module;
      verify_module(name);
      return text;
    });
  }

  Job& job_;
  Stopwatch stopwatch_;
};

void lower_kernel(Job& job) {
  SpmdPipeline run_pass(job);
  run_pass("inline_kernel", inline_kernel);
  run_pass("lower_instructions", lower_instructions);
  run_pass("define_index_variables", define_index_variables);
  run_pass("find_writes", find_writes);
  run_pass("expand_copies", expand_copies);
  run_pass("clamp_shifts", clamp_shifts);
  run_pass("lay_out_shared_memory", lay_out_shared_memory);
  run_pass("add_probes", add_probes);
  run_pass("track_accumulators", track_accumulators);
  llvm::StripDebugInfo(job.module);
  run_pass("optimize_thread", thread_passes);
  reject_unsupported_instructions(job);
  run_pass("simplify_operations", simplify_operations);
  run_pass("place_memory", place_memory);
  run_pass("structure_loops", loop_structuring_passes);
  run_pass("carry_values", carry_values);
  run_pass("insert_polls", insert_polls);
  run_pass("choose_gang", choose_gang);
  run_pass("schedule_lanes", schedule_lanes);
  if (job.has_lane_scheduler) run_pass("structure_loops", loop_structuring_passes);
  run_pass("finish_before_barriers", finish_before_barriers);
  run_pass("structure_loops", loop_structuring_passes);
  if (job.request.instrumentation == runtime::InstrumentationMode::ErrorsAndBranches)
    run_pass("probe_branches", probe_branches);
  run_pass("place_locals", place_locals);
  run_pass("interleave_gangs", interleave_gangs);
  run_pass("vectorize", vectorize);
  run_pass("remove_unused_forms", dead_code_passes);
  run_pass("split_at_waits", split_at_waits);
  run_pass("link_support", link_support);
  run_pass.verify_module("the SPMD compiler");
  run_pass("optimize_gang", gang_passes);
}

jit::Cpu enable_fast_gathers(jit::Cpu cpu) {
  // Without this feature, LLVM expands a gather into a branch and a load for each lane.
  if (cpu.vector_bytes == 32) cpu.features.emplace_back("+fast-gather");
  return cpu;
}

}  // namespace

Object compile_kernel(const Request& request) {
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  const auto module = link_units(request.units, context);
  const jit::Backend backend(enable_fast_gathers(*request.cpu));
  Object object;
  object.code.instrumentation = request.instrumentation;
  for (const jit::Unit* unit : request.units) {
    if (!unit->generated_source_info) continue;
    object.code.sites.insert(object.code.sites.end(), unit->generated_source_info->sites.begin(),
                             unit->generated_source_info->sites.end());
    object.code.allows_finished_blocks = true;
  }
  Job job{request, backend, *module, module->getFunction(request.symbol), object.code};
  llvm::GlobalValue* variable = module->getNamedGlobal(request.symbol);
  if (variable != nullptr) {
    job.kernel = llvm::Function::Create(llvm::FunctionType::get(llvm::Type::getVoidTy(context), false),
                                        llvm::GlobalValue::ExternalLinkage, "nothing", *module);
    llvm::IRBuilder<>(llvm::BasicBlock::Create(context, "", job.kernel)).CreateRetVoid();
  }
  lower_kernel(job);
  const std::string bitcode = jit::to_bitcode(*module);
  const std::string entry =
      "entry." + jit::compute_digest({bitcode, request.symbol, fmt::to_string(fmt::join(request.block, " ")),
                                      request.is_checked() ? "checked" : ""});
  job.kernel->setName(entry);
  object.symbol = variable != nullptr ? get_variable_symbol(request.symbol) : entry;
  object.file =
      jit::get_or_build({entry, backend.cpu().make_cache_key()}, [&] { return backend.emit_object(*module); });
  return object;
}

}  // namespace kiln::spmd
