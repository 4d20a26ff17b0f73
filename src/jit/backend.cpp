#include "jit/backend.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/ScopedPrinter.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include <optional>

#include "support/diagnostic.h"
#include "support/stopwatch.h"
#include "support/text.h"

namespace kiln::jit {
namespace {

/// Loads the float constants of arithmetic from global variables if there are very many, because LLVM searches a
/// function's constant pool linearly for each constant.
void move_constants_to_globals(llvm::Function& function) {
  constexpr std::size_t max_pooled_constants = 2000;
  llvm::MapVector<llvm::Constant*, llvm::SmallVector<llvm::Use*, 1>> uses_by_constant;
  for (llvm::BasicBlock& block : function) {
    for (llvm::Instruction& instruction : block) {
      const auto* intrinsic = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
      const bool is_multiply_add = intrinsic != nullptr && intrinsic->getIntrinsicID() == llvm::Intrinsic::fmuladd;
      if (!is_multiply_add && !instruction.isBinaryOp()) continue;
      for (llvm::Use& use : instruction.operands()) {
        if (auto* constant = llvm::dyn_cast<llvm::ConstantFP>(use.get())) uses_by_constant[constant].push_back(&use);
      }
    }
  }
  if (uses_by_constant.size() <= max_pooled_constants) return;
  for (const auto& [constant, uses] : uses_by_constant) {
    auto* variable = new llvm::GlobalVariable(*function.getParent(), constant->getType(), true,
                                              llvm::GlobalValue::PrivateLinkage, constant);
    for (llvm::Use* use : uses)
      use->set(new llvm::LoadInst(constant->getType(), variable, "",
                                  llvm::cast<llvm::Instruction>(use->getUser())->getIterator()));
  }
}

/// Splits long basic blocks, because instruction selection and scheduling take quadratic time in a block's length.
void split_long_blocks(llvm::Function& function) {
  constexpr int max_block_length = 1500;
  for (llvm::BasicBlock& block : function) {
    int length = 0;
    for (llvm::Instruction& instruction : llvm::make_range(block.getFirstNonPHIOrDbgOrAlloca(), block.end())) {
      if (++length <= max_block_length) continue;
      // A block whose address is taken is not merged into its predecessor again.
      llvm::BlockAddress::get(block.splitBasicBlock(&instruction));
      break;
    }
  }
}

/// Hoisting every constant of a long `elif` chain out of its loop makes register allocation cubic. In a function with
/// an entry count, LLVM hoists nothing out of a block that runs far less often than the loop is entered.
void limit_hoisting(llvm::Function& function) {
  constexpr std::size_t max_block_count = 128;
  if (function.size() > max_block_count) function.setEntryCount(1);
}

/// Returns the index of the only lane that `mask` enables, or nullopt if `mask` is not such a constant.
std::optional<unsigned> find_single_lane(const llvm::Value* mask) {
  const auto* constant = llvm::dyn_cast<llvm::Constant>(mask);
  if (constant == nullptr) return std::nullopt;
  std::optional<unsigned> enabled_lane;
  for (unsigned lane = 0; const llvm::Constant* element = constant->getAggregateElement(lane); ++lane) {
    if (!element->isOneValue()) continue;
    if (enabled_lane) return std::nullopt;
    enabled_lane = lane;
  }
  return enabled_lane;
}

/// Turns masked stores of one lane into scalar stores. LLVM 22 does this too, but for a truncated vector on AVX-512 it
/// stores the element before its truncation.
void scalarize_single_lane_stores(llvm::Function& function) {
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    auto* store = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
    if (store == nullptr || store->getIntrinsicID() != llvm::Intrinsic::masked_store) continue;
    const auto lane = find_single_lane(store->getArgOperand(2));
    if (!lane) continue;
    llvm::IRBuilder<> builder(store);
    llvm::Value* element = builder.CreateExtractElement(store->getArgOperand(0), *lane);
    builder.CreateAlignedStore(element, builder.CreateConstGEP1_32(element->getType(), store->getArgOperand(1), *lane),
                               llvm::Align(1));
    store->eraseFromParent();
  }
}

}  // namespace

void check_llvm_error(llvm::Error error) {
  if (error) throw_internal_error(toString(std::move(error)));
}

Backend::Backend(Cpu cpu) : cpu_(std::move(cpu)) {
  [[maybe_unused]] static const bool is_initialized = !llvm::InitializeNativeTarget() &&
                                                      !llvm::InitializeNativeTargetAsmPrinter() &&
                                                      !llvm::InitializeNativeTargetAsmParser();
  const llvm::Triple triple(cpu_.triple);
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (target == nullptr) throw_internal_error(error);
  machine_.reset(target->createTargetMachine(triple, cpu_.name, join(cpu_.features, std::identity(), ","), {},
                                             llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

Backend::~Backend() = default;

void Backend::remove_target_attributes(llvm::Function& function) {
  for (const char* attribute : {"target-cpu", "target-features", "min-legal-vector-width"})
    function.removeFnAttr(attribute);
}

void Backend::retarget_module(llvm::Module& module) const {
  module.setTargetTriple(machine_->getTargetTriple());
  module.setDataLayout(machine_->createDataLayout());
}

void Backend::run_passes(llvm::Module& module, std::string_view pipeline) const {
  llvm::LoopAnalysisManager loop_analyses;
  llvm::FunctionAnalysisManager function_analyses;
  llvm::CGSCCAnalysisManager call_graph_analyses;
  llvm::ModuleAnalysisManager module_analyses;
  llvm::PassBuilder builder(machine_.get());
  builder.registerModuleAnalyses(module_analyses);
  builder.registerCGSCCAnalyses(call_graph_analyses);
  builder.registerFunctionAnalyses(function_analyses);
  builder.registerLoopAnalyses(loop_analyses);
  builder.crossRegisterProxies(loop_analyses, function_analyses, call_graph_analyses, module_analyses);
  llvm::ModulePassManager passes;
  check_llvm_error(builder.parsePassPipeline(passes, pipeline));
  passes.run(module, module_analyses);
}

std::string Backend::emit_object(llvm::Module& module) const {
  const auto emit_file = [&](llvm::Module& source, llvm::CodeGenFileType type) {
    llvm::SmallString<0> file;
    llvm::raw_svector_ostream stream(file);
    // The output is complete only after the pass manager is destroyed.
    if (llvm::legacy::PassManager passes; machine_->addPassesToEmitFile(passes, stream, nullptr, type)) {
      throw_internal_error("LLVM's target machine cannot emit this file type");
    } else {
      passes.run(source);
    }
    return std::string(file);
  };
  for (llvm::Function& function : module) {
    scalarize_single_lane_stores(function);
    move_constants_to_globals(function);
    split_long_blocks(function);
    limit_hoisting(function);
  }
  StageObserver::report_stage("llvm", [&] { return llvm::to_string(module); });
  StageObserver::report_stage(
      "assembly", [&] { return emit_file(*llvm::CloneModule(module), llvm::CodeGenFileType::AssemblyFile); });
  Stopwatch stopwatch;
  std::string object = emit_file(module, llvm::CodeGenFileType::ObjectFile);
  stopwatch.record_lap("machine code");
  return object;
}

std::string to_bitcode(const llvm::Module& module) {
  std::string bitcode;
  llvm::raw_string_ostream stream(bitcode);
  llvm::WriteBitcodeToFile(module, stream);
  return bitcode;
}

std::unique_ptr<llvm::Module> from_bitcode(std::string_view bitcode, llvm::LLVMContext& context) {
  return unwrap_expected(llvm::parseBitcodeFile(llvm::MemoryBufferRef(bitcode, "unit"), context));
}

}  // namespace kiln::jit
