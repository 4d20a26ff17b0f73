#include "ptx/lower_ptx.h"

#include <fmt/ranges.h>
#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

#include "ptx/emitter.h"

namespace kiln::ptx {
namespace {

using namespace llvm;

constexpr StringLiteral intrinsic_prefix = "llvm.nvvm.";
constexpr unsigned shared_pointer_space = 3;

/// Lowers one `asm` statement or intrinsic, in place of which `out` emits code.
class StatementLowering {
 public:
  StatementLowering(Emitter& out, CallInst& call) : out_(out), call_(call) {}

  /// Returns the value that replaces the call's result, or null if it has none. Throws PtxError.
  Value* emit_statements() {
    out_.arguments.clear();
    const std::vector<Statement> statements =
        parse_statements(call_.isInlineAsm() ? bind_asm_operands() : bind_intrinsic_operands());
    out_.scopes.back().labels.clear();
    declare_labels(statements);
    for (const auto [i, statement] : enumerate(statements))
      emit_statement(statement, ArrayRef(statements).drop_front(i + 1));
    if (outputs_.empty()) return nullptr;
    Value* result = PoisonValue::get(call_.getType());
    for (const auto [i, output] : enumerate(outputs_)) {
      Value* value = out_.CreateLoad(output.type, output.address);
      result = call_.getType()->isStructTy() ? out_.CreateInsertValue(result, value, i) : value;
    }
    return result;
  }

 private:
  Emitter::Register add_argument(Type* type, Value* value = nullptr) {
    if (!type->isSingleValueType()) throw PtxError("an operand of this `asm` statement is not a scalar");
    const Emitter::Register argument = out_.arguments.emplace_back(out_.create_register(type));
    out_.CreateStore(value != nullptr ? value : llvm::Constant::getNullValue(type), argument.address);
    return argument;
  }

  /// Creates a register for each operand, and returns the statement's text with its placeholders replaced.
  std::string bind_asm_operands() {
    const auto* assembly = cast<InlineAsm>(call_.getCalledOperand());
    std::vector<std::string> placeholders;
    unsigned argument_index = 0;
    for (const InlineAsm::ConstraintInfo& constraint : assembly->ParseConstraints()) {
      if (constraint.Type == InlineAsm::isClobber) continue;
      std::string& placeholder = placeholders.emplace_back(fmt::format("#{}", out_.arguments.size()));
      if (!constraint.hasArg()) {
        outputs_.push_back(add_argument(
            call_.getType()->isStructTy() ? call_.getType()->getStructElementType(outputs_.size()) : call_.getType()));
        continue;
      }
      Type* pointee_type = call_.getParamElementType(argument_index);
      Value* value = call_.getArgOperand(argument_index++);
      if (unsigned tied_index = 0; !StringRef(constraint.Codes[0]).getAsInteger(10, tied_index)) {
        out_.CreateStore(value, out_.arguments[tied_index].address);
      } else if (pointee_type != nullptr) {
        if (!pointee_type->isSingleValueType()) throw PtxError("an operand of this `asm` statement is not a scalar");
        out_.arguments.push_back({value, pointee_type});
      } else if (const auto* constant = dyn_cast<ConstantInt>(value);
                 constant != nullptr && is_contained({"n", "i"}, constraint.Codes[0])) {
        // An immediate may be part of a modifier.
        placeholder = toString(constant->getValue(), 10, constant->getBitWidth() > 1);
      } else {
        add_argument(value->getType(), value);
      }
    }
    return substitute_placeholders(assembly->getAsmString(), placeholders);
  }

  /// Replaces `$1` and `${1:x}` in LLVM's form of `text`. `$$` is a dollar sign, and `${:uid}` is unique to a
  /// statement.
  static std::string substitute_placeholders(StringRef text, const std::vector<std::string>& placeholders) {
    if (text.contains('#')) throw PtxError("PTX in an `asm` statement cannot contain `#`");
    std::string result;
    while (!text.empty()) {
      const auto [literal, rest] = text.split('$');
      result += literal;
      text = rest;
      const bool has_braces = text.consume_front("{");
      if (std::size_t index = 0; !text.consumeInteger(10, index)) result += placeholders.at(index);
      if (has_braces) {
        text = text.split('}').second;
      } else if (rest.starts_with("$")) {
        result += text.front();
        text = text.drop_front();
      }
    }
    return result;
  }

  /// Returns the instruction that an intrinsic stands for, as in "isspacep.shared #0, #1".
  std::string bind_intrinsic_operands() {
    StringRef name = spmd::get_callee_name(&call_).drop_front(intrinsic_prefix.size());
    if (!call_.getType()->isVoidTy()) outputs_.push_back(add_argument(call_.getType()));
    for (Value* operand : call_.args()) add_argument(operand->getType(), operand);
    if (name.consume_front("read.ptx.sreg.")) {
      std::string special_register = name.str();
      if (name.starts_with("lanemask.") || name.starts_with("cluster.")) special_register[name.find('.')] = '_';
      return name == "warpsize" ? "mov.b32 #0, WARP_SZ" : "mov.b64 #0, %" + special_register;
    }
    const auto [stem, suffix] = name.rsplit('.');
    const std::string opcode = suffix == "f"                       ? stem.str() + ".f32"
                               : suffix == "d"                     ? stem.str() + ".f64"
                               : name.ends_with(".shared.cluster") ? stem.str() + "::cluster"
                                                                   : name.str();
    std::vector<std::string> operands;
    for (std::size_t i = 0; i < out_.arguments.size(); ++i) operands.push_back(fmt::format("#{}", i));
    return fmt::format("{} {}", opcode, fmt::join(operands, ", "));
  }

  /// Creates a block for each label of the scope that `statements` start in, since a branch may precede its label.
  void declare_labels(ArrayRef<Statement> statements) {
    for (int depth = 0; const Statement& statement : statements) {
      depth += statement.kind == Statement::Kind::BeginScope ? 1 : statement.kind == Statement::Kind::EndScope ? -1 : 0;
      if (depth < 0) return;
      if (depth == 0 && statement.kind == Statement::Kind::Label &&
          !out_.scopes.back().labels.emplace(statement.name, out_.create_block()).second)
        throw PtxError(fmt::format("the label `{}` is defined twice", statement.name));
    }
  }

  void emit_statement(const Statement& statement, ArrayRef<Statement> later_statements) {
    switch (statement.kind) {
      case Statement::Kind::BeginScope: out_.scopes.emplace_back(); return declare_labels(later_statements);
      case Statement::Kind::EndScope:
        if (out_.scopes.size() == 1) throw PtxError("a `}` in this PTX has no `{`");
        return out_.scopes.pop_back();
      case Statement::Kind::Label: {
        const auto& labels = out_.scopes.back().labels;
        if (!labels.contains(statement.name))
          throw PtxError("a label must be in the `asm` statement that opens its scope");
        out_.CreateBr(labels.at(statement.name));
        return out_.SetInsertPoint(labels.at(statement.name));
      }
      case Statement::Kind::Declaration: return declare_registers(statement);
      case Statement::Kind::Instruction: break;
    }
    if (!statement.guard) return out_.emit_instruction(statement);
    BasicBlock* body = out_.create_block();
    BasicBlock* next_block = out_.create_block();
    out_.CreateCondBr(out_.read(*statement.guard, predicate), body, next_block);
    out_.SetInsertPoint(body);
    out_.emit_instruction(statement);
    out_.CreateBr(next_block);
    out_.SetInsertPoint(next_block);
  }

  void declare_registers(const Statement& declaration) {
    const auto type = PtxType::from_name(StringRef(declaration.name).ltrim('.'));
    if (!type) throw PtxError(fmt::format("Kiln does not implement PTX registers of the type `{}`", declaration.name));
    for (const Operand& name : declaration.operands)
      out_.scopes.back().registers[name.name] = out_.create_register(out_.to_llvm_type(*type));
  }

  Emitter& out_;
  CallInst& call_;
  std::vector<Emitter::Register> outputs_;
};

}  // namespace

bool is_ptx(const llvm::Instruction& instruction) {
  const auto* call = dyn_cast<CallInst>(&instruction);
  if (call == nullptr || !call->isInlineAsm()) return spmd::get_callee_name(call).starts_with(intrinsic_prefix);
  // An empty statement without operands stays, to restrain the optimizer.
  return !cast<InlineAsm>(call->getCalledOperand())->getAsmString().trim().empty() || call->arg_size() > 0 ||
         !call->getType()->isVoidTy();
}

void lower_shared_casts(llvm::Module& module) {
  const auto is_shared_pointer = [](const Value* value) {
    return value->getType() == PointerType::get(value->getContext(), shared_pointer_space);
  };
  for (Function& function : module) {
    for (llvm::Instruction& conversion : make_early_inc_range(instructions(function))) {
      IRBuilder<> builder(&conversion);
      Value* replacement = nullptr;
      if (isa<PtrToIntInst>(conversion) && is_shared_pointer(conversion.getOperand(0))) {
        Value* pointer = builder.CreateAddrSpaceCast(conversion.getOperand(0), builder.getPtrTy());
        replacement = builder.CreateZExtOrTrunc(to_shared_address(builder, pointer), conversion.getType());
      } else if (isa<IntToPtrInst>(conversion) && is_shared_pointer(&conversion)) {
        replacement = builder.CreateAddrSpaceCast(
            from_shared_address(builder, conversion.getOperand(0), Space::Cluster), conversion.getType());
      } else {
        continue;
      }
      conversion.replaceAllUsesWith(replacement);
      conversion.eraseFromParent();
    }
  }
}

void lower_ptx(Function& function, std::vector<runtime::Instruction>& instructions,
               const std::function<void(CallInst& statement, const std::string& message)>& report_error) {
  if (none_of(llvm::instructions(function), is_ptx)) return;
  EliminateUnreachableBlocks(function);
  // One statement may declare a register that a later one uses.
  SmallVector<CallInst*> calls;
  for (BasicBlock* block : ReversePostOrderTraversal(&function)) {
    for (llvm::Instruction& instruction : make_filter_range(*block, is_ptx))
      calls.push_back(cast<CallInst>(&instruction));
  }
  Emitter out(function, instructions);
  for (CallInst* call : calls) {
    BasicBlock* head = call->getParent();
    BasicBlock* tail = head->splitBasicBlock(call);
    head->getTerminator()->eraseFromParent();
    out.SetInsertPoint(head);
    out.SetCurrentDebugLocation(call->getDebugLoc());
    Value* result = nullptr;
    try {
      result = StatementLowering(out, *call).emit_statements();
      out.CreateBr(tail);
      if (out.GetInsertBlock() == head) MergeBlockIntoPredecessor(tail);
    } catch (const PtxError& error) {
      report_error(*call, error.what());
      out.scopes.resize(1);
      for (BasicBlock& block : function) {
        if (block.getTerminator() == nullptr) IRBuilder<>(&block).CreateBr(tail);
      }
    }
    if (!call->use_empty())
      call->replaceAllUsesWith(result != nullptr ? result : llvm::Constant::getNullValue(call->getType()));
    call->eraseFromParent();
  }
  EliminateUnreachableBlocks(function);
}

}  // namespace kiln::ptx
