#include "ptx/emitter.h"

#include <fmt/ranges.h>
#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/Regex.h>

#include "ptx/instructions.h"
#include "runtime/thread_abi.h"

namespace kiln::ptx {

using namespace llvm;

Value* to_shared_address(IRBuilderBase& builder, Value* pointer) {
  Value* window = spmd::load_block_field(builder, builder.getInt64Ty(), offsetof(abi::Block, cluster_window));
  return builder.CreateTrunc(builder.CreateSub(builder.CreatePtrToInt(pointer, builder.getInt64Ty()), window),
                             builder.getInt32Ty());
}

Value* from_shared_address(IRBuilderBase& builder, Value* address, Space space) {
  address = builder.CreateZExtOrTrunc(address, builder.getInt32Ty());
  Value* start = nullptr;
  if (space == Space::Block) {
    address = builder.CreateAnd(address, abi::block_window_bytes - 1);
    start = builder.CreatePtrAdd(spmd::create_pure_call(builder, builtin::shared, builder.getPtrTy()),
                                 builder.getInt64(-abi::first_shared_address));
  } else {
    start = spmd::load_block_field(builder, builder.getPtrTy(), offsetof(abi::Block, cluster_window));
  }
  return builder.CreatePtrAdd(start, builder.CreateZExt(address, builder.getInt64Ty()));
}

void Emitter::emit_instruction(const Statement& statement) {
  statement_ = &statement;
  modifiers_.clear();
  types_.clear();
  const auto [opcode, suffix] = StringRef(statement.name).split('.');
  for (const StringRef part : split(suffix, '.')) {
    if (const auto type = PtxType::from_name(part)) {
      types_.push_back(*type);
    } else if (!part.empty()) {
      modifiers_.push_back(part);
    }
  }
  const EmitFunction emit = find_emit_function(opcode, !types_.empty() && types_.back().is_float());
  if (emit == nullptr) reject("Kiln does not implement this PTX instruction");
  emit(*this);
  if (!modifiers_.empty()) reject(fmt::format("Kiln does not implement its modifier `.{}`", modifiers_[0].str()));
  statement_ = nullptr;
}

void Emitter::reject(const std::string& reason) const {
  const Statement* statement = std::exchange(statement_, nullptr);
  throw PtxError(statement != nullptr ? fmt::format("`{}` cannot run on the CPU: {}", statement->name, reason)
                                      : reason);
}

bool Emitter::consume(StringRef modifier) { return consume_one_of({modifier}).has_value(); }

std::optional<int> Emitter::consume_one_of(Names names) {
  auto* modifier = std::ranges::find_first_of(modifiers_, names);
  if (modifier == modifiers_.end()) return std::nullopt;
  const auto index = static_cast<int>(find(names, *modifier) - names.begin());
  modifiers_.erase(modifier);
  return index;
}

int Emitter::require_one_of(Names names) {
  if (const auto index = consume_one_of(names)) return *index;
  reject(fmt::format("Kiln implements it only with one of the modifiers .{}", llvm::join(names, " .")));
}

SmallVector<int, 3> Emitter::consume_numbers(StringRef pattern) {
  const Regex regex(("^" + pattern + "$").str());
  for (const StringRef modifier : modifiers_) {
    SmallVector<StringRef> groups;
    if (!regex.match(modifier, &groups)) continue;
    consume(modifier);
    return map_to_vector<3>(drop_begin(groups), [](StringRef digits) { return std::stoi(digits.take_front(6).str()); });
  }
  return {};
}

void Emitter::ignore(Names names) {
  while (consume_one_of(names)) {
  }
}

bool Emitter::ignore_cache_hints() {
  const bool has_policy = consume("L2::cache_hint");
  erase_if(modifiers_, [](StringRef modifier) { return modifier.starts_with("L1::") || modifier.starts_with("L2::"); });
  ignore({"ca", "cg", "cs", "lu", "nc", "wb", "wt"});
  return has_policy;
}

PtxType Emitter::get_type(std::size_t index) const {
  if (index >= types_.size()) reject("it lacks a type that Kiln implements");
  return types_[index];
}

const Operand& Emitter::get_operand(std::size_t index) const {
  if (index >= count_operands()) reject(fmt::format("it needs at least {} operands", index + 1));
  return statement_->operands[index];
}

ArrayRef<Operand> Emitter::get_elements(const Operand& operand) {
  return operand.kind == Operand::Kind::Vector ? ArrayRef(operand.elements) : ArrayRef(operand);
}

std::optional<Emitter::Register> Emitter::find_register(const Operand& operand) const {
  if (operand.kind == Operand::Kind::Argument) return arguments.at(operand.integer);
  for (const Scope& scope : reverse(scopes)) {
    if (const auto it = scope.registers.find(operand.name); it != scope.registers.end()) return it->second;
  }
  return std::nullopt;
}

bool Emitter::is_predicate(const Operand& operand) const {
  const auto source = find_register(operand);
  return source ? source->type->isIntegerTy(1) : operand.kind == Operand::Kind::Not;
}

Value* Emitter::read(const Operand& operand, const PtxType& type) {
  using Kind = Operand::Kind;
  IntegerType* result_type = to_llvm_type(type);
  if (const auto source = find_register(operand)) {
    Value* value = CreateLoad(source->type, source->address);
    value = CreateBitOrPointerCast(value, getIntNTy(function_.getDataLayout().getTypeSizeInBits(source->type)));
    return type == predicate ? CreateIsNotNull(value) : CreateIntCast(value, result_type, type.is_signed());
  }
  switch (operand.kind) {
    case Kind::Name:
      if (Value* value = read_special_register(*this, operand.name)) return CreateZExtOrTrunc(value, result_type);
      reject(
          fmt::format("`{}` is neither a declared register nor a special register that Kiln implements", operand.name));
    case Kind::Integer:
      if (type.is_float() && type.count == 1) return ConstantInt::get(result_type, encode_float(type, operand.integer));
      return getInt(APInt(64, type == predicate && operand.integer != 0 ? 1 : operand.integer)
                        .sextOrTrunc(type.get_total_bits()));
    case Kind::Float:
      return ConstantInt::get(
          result_type,
          encode_float(type.is_float() ? type : *PtxType::from_name(type.bits == 64 ? "f64" : "f32"), operand.real),
          false, true);
    case Kind::Sum: {
      Value* lhs = read(operand.elements[0], type);
      return CreateAdd(lhs, read(operand.elements[1], {PtxType::Kind::Signed, type.get_total_bits()}));
    }
    case Kind::Not: return CreateNot(read(operand.elements[0], type));
    case Kind::Vector: {
      if (type.get_total_bits() % operand.elements.size() != 0) break;
      const PtxType element_type{PtxType::Kind::Bits,
                                 type.get_total_bits() / static_cast<int>(operand.elements.size())};
      return pack(map_to_vector(operand.elements, [&](const Operand& element) { return read(element, element_type); }));
    }
    default: break;
  }
  reject("a source operand has the wrong form");
}

Value* Emitter::read_pointer(const Operand& operand, Space space) {
  if (operand.kind == Operand::Kind::Address) return read_pointer(operand.elements[0], space);
  if (space != Space::Generic) return from_shared_address(*this, read(operand, b32), space);
  // A pointer stays one, so that the checker knows which array it belongs to.
  if (operand.kind == Operand::Kind::Sum) {
    Value* base = read_pointer(operand.elements[0], space);
    return CreatePtrAdd(base, read(operand.elements[1], {PtxType::Kind::Signed, 64}));
  }
  if (const auto source = find_register(operand); source && source->type->isPointerTy())
    return CreateAddrSpaceCast(CreateLoad(source->type, source->address), getPtrTy());
  return CreateIntToPtr(read(operand, b64), getPtrTy());
}

void Emitter::write(const Operand& operand, Value* value, bool is_signed) {
  if (operand.is_sink()) return;
  if (operand.kind == Operand::Kind::Vector && value->getType()->getIntegerBitWidth() % operand.elements.size() == 0) {
    for (const auto [element, part] : zip(operand.elements, unpack(value, operand.elements.size())))
      write(element, part, is_signed);
    return;
  }
  const auto destination = find_register(operand);
  if (!destination) reject(fmt::format("its destination `{}` is not a declared register", operand.name));
  value = CreateIntCast(value, getIntNTy(function_.getDataLayout().getTypeSizeInBits(destination->type)), is_signed);
  CreateStore(CreateBitOrPointerCast(value, destination->type), destination->address);
}

void Emitter::write_result(Value* value, Value* flag) {
  const Operand& result = get_operand(0);
  if (result.kind != Operand::Kind::Pair) return write(result, value);
  write(result.elements[0], value);
  write(result.elements[1], flag);
}

Values Emitter::unpack(Value* packed_value, std::size_t count) {
  const std::size_t bits = packed_value->getType()->getIntegerBitWidth() / count;
  return map_to_vector<4>(seq(count), [&](std::size_t i) {
    return CreateTrunc(i == 0 ? packed_value : CreateLShr(packed_value, i * bits), getIntNTy(bits));
  });
}

Value* Emitter::pack(ArrayRef<Value*> elements) {
  const std::size_t bits = elements[0]->getType()->getIntegerBitWidth();
  IntegerType* packed_type = getIntNTy(bits * elements.size());
  Value* packed_value = CreateZExt(elements[0], packed_type);
  for (std::size_t i = 1; i < elements.size(); ++i)
    packed_value = CreateOr(packed_value, CreateShl(CreateZExt(elements[i], packed_type), i * bits));
  return packed_value;
}

void Emitter::map_elements(int operand_count, function_ref<Value*(const Values&)> compute) {
  const PtxType type = get_type();
  const auto sources = map_to_vector(seq(operand_count), [&](int i) { return unpack(read(i + 1, type), type.count); });
  write_result(pack(map_to_vector(seq(type.count), [&](int element) {
    return compute(map_to_vector<4>(sources, [&](const Values& source) { return source[element]; }));
  })));
}

Emitter::Register Emitter::create_register(Type* type) {
  IRBuilder<> entry_builder(&function_.getEntryBlock(), function_.getEntryBlock().begin());
  Value* address = entry_builder.CreateAlloca(type);
  entry_builder.CreateStore(llvm::Constant::getNullValue(type), address);
  return {address, type};
}

void Emitter::jump_to(BasicBlock* block) {
  CreateBr(block);
  SetInsertPoint(create_block());
}

Value* Emitter::get_carry_address() {
  if (carry_address_ == nullptr) carry_address_ = create_register(getInt1Ty()).address;
  return carry_address_;
}

CallInst* Emitter::call_convergent(StringRef name, Type* result_type, ArrayRef<Value*> operands) {
  CallInst* call = spmd::create_call(*this, name, result_type, operands);
  call->setConvergent();
  return call;
}

Values Emitter::call_runtime(runtime::Instruction instruction, ArrayRef<Value*> operands, int result_count,
                             Value* member_mask) {
  Values slots;
  for (Value* operand : operands) {
    if (operand->getType()->isPointerTy()) operand = CreatePtrToInt(operand, getInt64Ty());
    append_range(slots,
                 operand->getType()->isIntegerTy(64) ? unpack(operand, 2) : Values{CreateZExt(operand, getInt32Ty())});
  }
  instruction.name = statement_->name;
  CallInst* call =
      spmd::create_instruction_call(*this, runtime_instructions_, std::move(instruction),
                                    member_mask != nullptr ? member_mask : getInt32(0), slots, result_count);
  return map_to_vector<4>(seq<unsigned>(result_count), [&](unsigned i) { return CreateExtractValue(call, i); });
}

Values Emitter::wait_for_runtime(const runtime::Instruction& instruction, ArrayRef<Value*> operands, int result_count) {
  BasicBlock* loop = create_block();
  BasicBlock* exit = create_block();
  CreateBr(loop);
  SetInsertPoint(loop);
  Values results = call_runtime(instruction, operands, result_count);
  CreateCondBr(CreateIsNull(results[0]), loop, exit);
  SetInsertPoint(exit);
  return results;
}

}  // namespace kiln::ptx
