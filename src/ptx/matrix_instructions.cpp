// The tensor core instructions and their loads and stores, which the runtime executes.
#include <llvm/ADT/SmallVectorExtras.h>

#include "ptx/instructions.h"

namespace kiln::ptx {
namespace {

using namespace llvm;
using runtime::Opcode;

/// Returns the registers of operand `index`, which must be those of a lane's share of `element_count` elements.
ArrayRef<Operand> get_fragment(Emitter& out, int index, const PtxType& type, int element_count) {
  const ArrayRef<Operand> registers = Emitter::get_elements(out.get_operand(index));
  const int register_count = element_count * type.bits / 32 / std::max(type.bits, 32);
  if (std::ssize(registers) != register_count)
    out.reject(fmt::format("its operand {} must have {} registers", index + 1, register_count));
  return registers;
}

void append_fragment(Emitter& out, int index, const PtxType& type, int element_count, Values& operands) {
  for (const Operand& element : get_fragment(out, index, type, element_count))
    operands.push_back(out.read(element, type.bits >= 32 && type.mantissa_bits != 10 ? type : b32));
}

/// Executes `instruction` in the whole warp, and writes the fragment of operand 0 from its first results.
void emit_fragment_result(Emitter& out, const runtime::Instruction& instruction, const Values& operands,
                          int element_count, int extra_count = 0) {
  const ArrayRef<Operand> registers = get_fragment(out, 0, instruction.type, element_count);
  const std::size_t width = instruction.type.bits == 64 ? 2 : 1;
  const Values results = out.call_runtime(instruction, operands,
                                          static_cast<int>(registers.size() * width) + extra_count, out.getInt32(~0U));
  for (const auto [i, element] : enumerate(registers))
    out.write(element, out.pack(ArrayRef(results).slice(i * width, width)));
}

template <bool is_store>
void emit_matrix_transfer(Emitter& out) {
  out.ignore({"sync", "aligned"});
  out.require_one_of({"m8n8"});
  const runtime::Instruction instruction{.opcode = is_store ? Opcode::StoreMatrices : Opcode::LoadMatrices,
                                         .type = b16,
                                         .count = 1 << out.require_one_of({"x1", "x2", "x4"}),
                                         .is_transposed = out.consume("trans")};
  Values operands{out.read_pointer(out.get_operand(is_store ? 0 : 1), consume_space(out))};
  if (!is_store) return emit_fragment_result(out, instruction, operands, 64 * instruction.count);
  append_fragment(out, 1, b16, 64 * instruction.count, operands);
  out.call_runtime(instruction, operands, 0, out.getInt32(~0U));
}

/// Emits `movmatrix`. Element (row, column) is in half `column % 2` of lane `4 * row + column / 2`.
void emit_matrix_transpose(Emitter& out) {
  out.ignore({"sync", "aligned", "m8n8", "trans"});
  Value* value = out.read(1, b32);
  Value* row = out.CreateLShr(out.get_lane(), 2);
  Value* first_source = out.CreateShl(out.CreateAnd(out.get_lane(), 3), 3);
  first_source = out.CreateAdd(first_source, out.CreateLShr(row, 1));
  out.write_result(out.pack(map_to_vector(std::array{0, 4}, [&](int lane_offset) {
    Value* word =
        out.call_convergent(builtin::shuffle, out.getInt32Ty(),
                            {out.getInt32(~0U), value, out.CreateAdd(first_source, out.getInt32(lane_offset))});
    return out.CreateTrunc(out.CreateLShr(word, out.CreateShl(out.CreateAnd(row, 1), 4)), out.getInt16Ty());
  })));
}

/// Consumes the shape and reads the types of `mma` or `wgmma`. Rejects a combination of types that no GPU has.
runtime::Instruction consume_product(Emitter& out, Opcode opcode) {
  const auto shape = out.consume_numbers("m([0-9]+)n([0-9]+)k([0-9]+)");
  if (shape.empty()) out.reject("it lacks a shape");
  const runtime::Instruction product{.opcode = opcode,
                                     .type = out.get_type(0),
                                     .a_type = out.get_type(1),
                                     .b_type = out.get_type(2),
                                     .c_type = out.get_type(opcode == Opcode::Mma ? 3 : 0),
                                     .m = shape[0],
                                     .n = shape[1],
                                     .k = shape[2],
                                     .saturates = out.consume("satfinite")};
  const auto is_one_of = [](const PtxType& type, Names names) {
    return any_of(names, [&](StringRef name) { return type == PtxType::from_name(name); });
  };
  const auto has_types = [&](Names factors, Names accumulators) {
    return is_one_of(product.a_type, factors) && is_one_of(product.b_type, factors) &&
           is_one_of(product.type, accumulators) && is_one_of(product.c_type, accumulators);
  };
  if (!has_types({"f16"}, {"f16", "f32"}) && !has_types({"bf16"}, {"f32"}) && !has_types({"tf32"}, {"f32"}) &&
      !has_types({"f64"}, {"f64"}) && !has_types({"e4m3", "e5m2"}, {"f16", "f32"}) &&
      !has_types({"s8", "u8"}, {"s32"}) && !has_types({"s4", "u4"}, {"s32"}))
    out.reject("Kiln does not implement this combination of types");
  return product;
}

void emit_mma(Emitter& out) {
  out.ignore({"sync", "aligned"});
  const runtime::Instruction product = consume_product(out, Opcode::Mma);
  const int row_bits = product.k * product.a_type.bits;
  const bool has_valid_k =
      product.a_type.bits == 64 ? is_contained({4, 8, 16}, product.k) : row_bits == 128 || row_bits == 256;
  if ((product.m != 8 && product.m != 16) || product.n != 8 || !has_valid_k)
    out.reject("Kiln does not implement this shape");
  if (out.require_one_of({"row", "col"}) != 0 || out.require_one_of({"row", "col"}) != 1)
    out.reject("its layouts must be `.row.col`");
  if (product.a_type.bits == 64) out.ignore({"rn"});
  Values operands;
  append_fragment(out, 1, product.a_type, product.m * product.k, operands);
  append_fragment(out, 2, product.b_type, product.k * product.n, operands);
  append_fragment(out, 3, product.c_type, product.m * product.n, operands);
  emit_fragment_result(out, product, operands, product.m * product.n);
}

void emit_warpgroup_product(Emitter& out) {
  runtime::Instruction product = consume_product(out, Opcode::WarpgroupMma);
  const int bits = product.a_type.bits;
  if (product.m != 64 || product.n % 8 != 0 || product.n < 8 || product.n > 256 || product.k * bits != 256 ||
      bits < 8 || bits > 32)
    out.reject("Kiln does not implement this shape");
  product.has_register_operand = out.get_operand(1).kind == Operand::Kind::Vector;
  Value* zero = out.getInt32(0);
  Values operands{zero};
  if (product.has_register_operand) {
    append_fragment(out, 1, product.a_type, 16 * product.k, operands);
  } else {
    operands.append({out.read(1, b64), out.getInt64(0)});
  }
  operands.append({out.read(2, b64), out.read(3, predicate)});
  // Only float types have scales, and only 16-bit operands in shared memory have transposes.
  std::size_t index = 4;
  for (const bool is_present :
       {product.a_type.is_float(), product.a_type.is_float(), bits == 16 && !product.has_register_operand, bits == 16})
    operands.push_back(is_present ? out.read(index++, b32) : zero);
  append_fragment(out, 0, product.type, 16 * product.n, operands);
  emit_fragment_result(out, product, operands, 16 * product.n, 1);
}

void emit_warpgroup_instruction(Emitter& out) {
  out.ignore({"sync", "aligned"});
  switch (out.require_one_of({"mma_async", "fence", "commit_group", "wait_group"})) {
    case 0: emit_warpgroup_product(out); break;
    case 1: out.call_runtime({Opcode::WarpgroupFence}, {}, 0, out.getInt32(~0U)); break;
    case 2: out.call_runtime({Opcode::WarpgroupCommit}, {}, 0, out.getInt32(~0U)); break;
    default: out.wait_for_runtime({Opcode::WarpgroupWait}, out.read(0, b32));
  }
}

}  // namespace

InstructionTable list_matrix_instructions() {
  return {
      {"ldmatrix", emit_matrix_transfer<false>}, {"stmatrix", emit_matrix_transfer<true>},
      {"movmatrix", emit_matrix_transpose},      {"mma", emit_mma},
      {"wgmma", emit_warpgroup_instruction},
  };
}

}  // namespace kiln::ptx
