// The IR builder with which each PTX instruction is lowered. It gives access to the instruction's modifiers, types and
// operands. A register is a stack slot, and a value of any PTX type is an LLVM integer of its size.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <map>

#include "jit/cuda/thread_calls.h"
#include "ptx/parser.h"
#include "runtime/instruction.h"

namespace kiln::ptx {

using llvm::Value;
using runtime::PtxType;
using runtime::Rounding;
using Values = llvm::SmallVector<Value*, 4>;
using Names = std::initializer_list<llvm::StringRef>;
namespace builtin = spmd::builtin;

inline constexpr PtxType b16{PtxType::Kind::Bits, 16}, b32{PtxType::Kind::Bits, 32}, b64{PtxType::Kind::Bits, 64};
inline constexpr PtxType predicate{PtxType::Kind::Predicate, 1};

/// How the value of an address operand maps to a generic address.
enum class Space : std::uint8_t { Generic, Block, Cluster };

class Emitter : public llvm::IRBuilder<> {
 public:
  struct Register {
    Value* address;
    llvm::Type* type;
  };
  /// The names that a pair of braces declares.
  struct Scope {
    std::map<std::string, Register> registers;
    std::map<std::string, llvm::BasicBlock*> labels;
  };

  /// The instructions that the runtime executes are appended to `runtime_instructions`.
  Emitter(llvm::Function& function, std::vector<runtime::Instruction>& runtime_instructions)
      : IRBuilder(function.getContext()), function_(function), runtime_instructions_(runtime_instructions) {}

  /// Emits `statement` without its guard. Throws PtxError if it is invalid or unsupported.
  void emit_instruction(const Statement& statement);
  /// Throws PtxError with a message that names the instruction, and ends in `reason`.
  [[noreturn]] void reject(const std::string& reason) const;

  // Modifiers and types. A modifier that the instruction's emitter does not consume is an error.

  bool consume(llvm::StringRef modifier);
  /// Consumes the first modifier that is among `names`, and returns its index in `names`.
  std::optional<int> consume_one_of(Names names);
  /// Like `consume_one_of`, for a modifier that is required.
  int require_one_of(Names names);
  /// Consumes the first modifier that `pattern`, a regular expression, matches, and returns the numbers it captures.
  llvm::SmallVector<int, 3> consume_numbers(llvm::StringRef pattern);
  void ignore(Names names);
  /// Consumes the modifiers that only concern caches, and returns whether one of them adds a last operand.
  bool ignore_cache_hints();
  [[nodiscard]] PtxType get_type(std::size_t index = 0) const;

  // Operands.

  [[nodiscard]] const Operand& get_operand(std::size_t index) const;
  [[nodiscard]] std::size_t count_operands() const { return statement_->operands.size(); }
  /// Returns the elements of a vector operand, or the operand itself if it is not a vector.
  static llvm::ArrayRef<Operand> get_elements(const Operand& operand);
  [[nodiscard]] bool is_predicate(const Operand& operand) const;
  Value* read(const Operand& operand, const PtxType& type);
  Value* read(std::size_t index, const PtxType& type) { return read(get_operand(index), type); }
  Value* read(std::size_t index) { return read(index, get_type()); }
  /// Reads an operand that holds an address in `space`, with or without brackets, as a generic pointer.
  Value* read_pointer(const Operand& operand, Space space);
  /// Stores `value`, which is extended or truncated to the size of the register, or split over a vector.
  void write(const Operand& operand, Value* value, bool is_signed = false);
  void write_result(Value* value) { write(get_operand(0), value); }
  /// Writes `value` and `flag` to a result `d|p`, or only `value` to a plain result.
  void write_result(Value* value, Value* flag);

  // Building blocks for emitters.

  llvm::IntegerType* to_llvm_type(const PtxType& type) { return getIntNTy(type.get_total_bits()); }
  /// Splits `packed_value` into `count` integers of equal size, the least significant first.
  Values unpack(Value* packed_value, std::size_t count);
  Value* pack(llvm::ArrayRef<Value*> elements);
  /// Reads `operand_count` source operands, applies `compute` to each of their packed elements, and writes the result.
  void map_elements(int operand_count, llvm::function_ref<Value*(const Values&)> compute);
  Register create_register(llvm::Type* type);
  llvm::BasicBlock* create_block() { return llvm::BasicBlock::Create(getContext(), "", &function_); }
  /// Branches to `block`, and continues in a new block that is unreachable.
  void jump_to(llvm::BasicBlock* block);
  /// Returns the condition code that `add.cc` sets and `addc` reads, which lasts across `asm` statements.
  Value* get_carry_address();
  Value* get_lane() { return spmd::create_pure_call(*this, builtin::lane, getInt32Ty()); }
  llvm::CallInst* call_convergent(llvm::StringRef name, llvm::Type* result_type, llvm::ArrayRef<Value*> operands = {});
  /// Calls the runtime to execute `instruction`, once the lanes of `member_mask` have converged. Returns its
  /// `result_count` 32-bit results. An operand of more than 32 bits takes two slots.
  Values call_runtime(runtime::Instruction instruction, llvm::ArrayRef<Value*> operands, int result_count = 0,
                      Value* member_mask = nullptr);
  /// Repeats `call_runtime` in all lanes until the first result is nonzero.
  Values wait_for_runtime(const runtime::Instruction& instruction, llvm::ArrayRef<Value*> operands = {},
                          int result_count = 1);

  std::vector<Scope> scopes{1};
  std::vector<Register> arguments;  ///< The operands of the current `asm` statement.

 private:
  [[nodiscard]] std::optional<Register> find_register(const Operand& operand) const;

  llvm::Function& function_;
  std::vector<runtime::Instruction>& runtime_instructions_;
  mutable const Statement* statement_ = nullptr;  ///< Null outside `emit_instruction`.
  llvm::SmallVector<llvm::StringRef> modifiers_;
  llvm::SmallVector<PtxType> types_;
  Value* carry_address_ = nullptr;
};

/// Returns the 32-bit shared address of the generic `pointer`.
Value* to_shared_address(llvm::IRBuilderBase& builder, Value* pointer);
/// Returns the generic pointer for the shared `address` in `space`, which is not `Space::Generic`.
Value* from_shared_address(llvm::IRBuilderBase& builder, Value* address, Space space);

}  // namespace kiln::ptx
