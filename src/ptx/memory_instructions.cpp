// Loads, stores, atomics, fences and conversions of addresses. Every state space but the shared ones is generic memory.
#include <llvm/ADT/SmallVectorExtras.h>

#include "ptx/instructions.h"
#include "runtime/thread_abi.h"

namespace kiln::ptx {
namespace {

using namespace llvm;
using runtime::Opcode;
using runtime::Reduction;

struct MemoryOrder {
  bool is_atomic = false, acquires = false, releases = false;
};

MemoryOrder consume_memory_order(Emitter& out) {
  constexpr MemoryOrder orders[] = {{}, {true}, {true}, {true}, {true, true}, {true, false, true}, {true, true, true}};
  const int index =
      out.consume_one_of({"weak", "volatile", "cv", "relaxed", "acquire", "release", "acq_rel"}).value_or(0);
  ignore_ordering(out);
  return orders[index];
}

void emit_fence(Emitter& out) { out.call_convergent(builtin::fence, out.getVoidTy()); }

/// The data of a load, a store or an atomic. It is accessed one element at a time, unless it must be atomic as a whole.
struct AccessData {
  ArrayRef<Operand> elements;
  int element_bytes;

  [[nodiscard]] int get_bytes() const { return element_bytes * static_cast<int>(elements.size()); }
  [[nodiscard]] Align get_alignment(std::size_t index) const {
    return commonAlignment(Align(get_bytes()), index * element_bytes);
  }
  Value* get_address(Emitter& out, Value* start, std::size_t index) const {
    return out.CreatePtrAdd(start, out.getInt64(index * element_bytes));
  }
};

AccessData consume_vector(Emitter& out, const Operand& data) {
  const auto lengths = out.consume_numbers("v([248])");
  const ArrayRef<Operand> elements = lengths.empty() ? ArrayRef(data) : Emitter::get_elements(data);
  if (!lengths.empty() && std::ssize(elements) != lengths[0])
    out.reject(fmt::format("its data must be a vector of {} registers", lengths[0]));
  if (out.get_type().bits < 8) out.reject("its type is smaller than a byte");
  return {elements, out.get_type().get_total_bits() / 8};
}

void emit_load(Emitter& out) {
  const PtxType type = out.get_type();
  const MemoryOrder order = consume_memory_order(out);
  const AccessData data = consume_vector(out, out.get_operand(0));
  Value* address = out.read_pointer(out.get_operand(1), consume_space(out));
  out.ignore_cache_hints();
  Values values;
  if (order.is_atomic) {
    LoadInst* load = out.CreateAlignedLoad(out.getIntNTy(8 * data.get_bytes()), address, data.get_alignment(0));
    load->setAtomic(AtomicOrdering::Acquire);
    values = out.unpack(load, data.elements.size());
  }
  for (std::size_t i = values.size(); i < data.elements.size(); ++i)
    values.push_back(
        out.CreateAlignedLoad(out.to_llvm_type(type), data.get_address(out, address, i), data.get_alignment(i)));
  for (const auto [element, value] : zip(data.elements, values)) out.write(element, value, type.is_signed());
  if (order.acquires) emit_fence(out);
}

Values read_data(Emitter& out, const AccessData& data) {
  return map_to_vector<4>(data.elements, [&](const Operand& element) { return out.read(element, out.get_type()); });
}

/// Emits `st.async` or `red.async`, which signal the mbarrier of operand 2.
void emit_asynchronous_store(Emitter& out, std::optional<Reduction> reduction) {
  out.ignore({"weak", "mbarrier::complete_tx::bytes"});
  ignore_ordering(out);
  const Space space = consume_space(out);
  const AccessData data = consume_vector(out, out.get_operand(1));
  if (data.element_bytes < 4 || data.get_bytes() > 16)
    out.reject("it must store 4 to 16 bytes, in elements of at least 4");
  Values operands{out.read_pointer(out.get_operand(2), space), out.getInt32(0),
                  out.read_pointer(out.get_operand(0), space)};
  append_range(operands, read_data(out, data));
  out.call_runtime(
      {.opcode = Opcode::StoreAsync, .type = out.get_type(), .count = data.get_bytes() / 4, .reduction = reduction},
      operands);
}

void emit_store(Emitter& out) {
  if (out.consume("async")) return emit_asynchronous_store(out, std::nullopt);
  const MemoryOrder order = consume_memory_order(out);
  const AccessData data = consume_vector(out, out.get_operand(1));
  Value* address = out.read_pointer(out.get_operand(0), consume_space(out));
  out.ignore_cache_hints();
  if (order.releases) emit_fence(out);
  const Values values = read_data(out, data);
  if (order.is_atomic)
    return out.CreateAlignedStore(out.pack(values), address, data.get_alignment(0))->setAtomic(AtomicOrdering::Release);
  for (const auto [i, value] : enumerate(values))
    out.CreateAlignedStore(value, data.get_address(out, address, i), data.get_alignment(i));
}

/// Applies `reduction` to packed 16-bit floats in a compare-and-swap loop, and returns their previous bits.
Value* update_halves(Emitter& out, Reduction reduction, Value* address, Value* operand) {
  const PtxType type = out.get_type();
  const Emitter::Register expected = out.create_register(operand->getType());
  LoadInst* initial_value = out.CreateLoad(expected.type, address);
  initial_value->setAtomic(AtomicOrdering::Monotonic);
  out.CreateStore(initial_value, expected.address);
  BasicBlock* loop = out.create_block();
  BasicBlock* exit = out.create_block();
  out.CreateBr(loop);
  out.SetInsertPoint(loop);
  Value* old_value = out.CreateLoad(expected.type, expected.address);
  const Values old_elements = out.unpack(old_value, type.count);
  Values elements;
  for (const auto [old_bits, bits] : zip(old_elements, out.unpack(operand, type.count))) {
    Value* a = to_float(out, old_bits, type);
    Value* b = to_float(out, bits, type);
    const Intrinsic::ID id = reduction == Reduction::Min ? Intrinsic::minimumnum : Intrinsic::maximumnum;
    elements.push_back(from_float(
        out, reduction == Reduction::Add ? out.CreateFAdd(a, b) : out.CreateBinaryIntrinsic(id, a, b), type));
  }
  Value* exchange = out.CreateAtomicCmpXchg(address, old_value, out.pack(elements), {}, AtomicOrdering::Monotonic,
                                            AtomicOrdering::Monotonic);
  out.CreateStore(out.CreateExtractValue(exchange, 0), expected.address);
  out.CreateCondBr(out.CreateExtractValue(exchange, 1), exit, loop);
  out.SetInsertPoint(exit);
  return old_value;
}

Value* emit_update(Emitter& out, std::optional<Reduction> reduction, Value* address, Value* operand) {
  using Update = AtomicRMWInst;
  const PtxType type = out.get_type();
  const auto update = [&](Update::BinOp op, Value* value) {
    return out.CreateAtomicRMW(op, address, value, {}, AtomicOrdering::Monotonic);
  };
  if (!reduction) return update(Update::Xchg, operand);
  if (type.is_float() && type.bits == 16) return update_halves(out, *reduction, address, operand);
  if (type.is_float() && reduction != Reduction::Add) out.reject("only `.add` applies to its type");
  if (type.is_float()) return from_float(out, update(Update::FAdd, to_float(out, operand, type)), type);
  const Update::BinOp ops[] = {Update::Add,
                               type.is_signed() ? Update::Min : Update::UMin,
                               type.is_signed() ? Update::Max : Update::UMax,
                               Update::And,
                               Update::Or,
                               Update::Xor,
                               Update::UIncWrap,
                               Update::UDecWrap};
  return update(ops[static_cast<int>(*reduction)], operand);
}

/// Emits `atom`, or `red` if it has no result.
template <bool has_result>
void emit_atomic(Emitter& out) {
  const std::optional<Reduction> reduction = consume_reduction(out);
  if (!has_result && out.consume("async")) return emit_asynchronous_store(out, reduction);
  const bool is_compare = !reduction && out.require_one_of({"exch", "cas"}) == 1;
  const int address_index = has_result ? 1 : 0;
  const MemoryOrder order = consume_memory_order(out);
  const AccessData data = consume_vector(out, out.get_operand(address_index + 1));
  if (data.element_bytes < 2 || data.element_bytes > 8) out.reject("Kiln implements atomics on 2 to 8 bytes");
  Value* start = out.read_pointer(out.get_operand(address_index), consume_space(out));
  out.ignore_cache_hints();
  out.ignore({"noftz"});
  if (order.releases) emit_fence(out);
  Values old_values;
  for (const auto [i, operand] : enumerate(read_data(out, data))) {
    Value* address = data.get_address(out, start, i);
    old_values.push_back(is_compare ? out.CreateExtractValue(
                                          out.CreateAtomicCmpXchg(address, operand, out.read(address_index + 2), {},
                                                                  AtomicOrdering::Monotonic, AtomicOrdering::Monotonic),
                                          0)
                                    : emit_update(out, reduction, address, operand));
  }
  if (has_result) out.write_result(out.pack(old_values));
  if (order.acquires) emit_fence(out);
}

void emit_fence_instruction(Emitter& out) {
  const bool is_proxy = out.consume("proxy");
  const bool is_async = is_proxy && out.consume_one_of({"async", "async::generic"});
  // The CPU reads a tensor map at each use, and has no aliased mappings.
  if (is_proxy && !is_async) out.require_one_of({"alias", "tensormap::generic"});
  out.ignore({"sc", "gl", "mbarrier_init", "sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
  ignore_ordering(out);
  consume_space(out);
  if (is_async) out.call_runtime({Opcode::ProxyFence}, {});
  if (!is_proxy) emit_fence(out);
}

void emit_address_conversion(Emitter& out) {
  const bool is_to_space = out.consume("to");
  if (consume_space(out) == Space::Generic) return out.write_result(out.read(1));
  out.write_result(is_to_space
                       ? to_shared_address(out, out.read_pointer(out.get_operand(1), Space::Generic))
                       : out.CreatePtrToInt(out.read_pointer(out.get_operand(1), Space::Cluster), out.getInt64Ty()));
}

Value* load_window(Emitter& out) {
  return spmd::load_block_field(out, out.getInt64Ty(), offsetof(abi::Block, cluster_window));
}

/// Reads operand 1, a generic or a shared address, as a 64-bit offset into the cluster's window.
Value* read_window_offset(Emitter& out, bool is_generic) {
  Value* address = out.read(1, is_generic ? b64 : b32);
  return is_generic ? out.CreateSub(address, load_window(out)) : out.CreateZExt(address, out.getInt64Ty());
}

void emit_block_mapping(Emitter& out) {
  const bool is_generic = consume_space(out) == Space::Generic;
  Value* offset = out.CreateAnd(read_window_offset(out, is_generic), abi::block_window_bytes - 1);
  offset = out.CreateAdd(
      offset, out.CreateMul(out.CreateZExt(out.read(2, b32), out.getInt64Ty()), out.getInt64(abi::block_window_bytes)));
  out.write_result(is_generic ? out.CreateAdd(offset, load_window(out)) : offset);
}

/// Emits `isspacep`. Constant memory and kernel parameters count as global memory, which has the same addresses.
void emit_space_test(Emitter& out) {
  Value* address = out.read(1, b64);
  const auto load_field = [&](std::size_t offset) { return spmd::load_block_field(out, out.getInt64Ty(), offset); };
  const auto is_within = [&](Value* value, Value* begin, Value* end) {
    return out.CreateICmpULT(out.CreateSub(value, begin), out.CreateSub(end, begin));
  };
  Value* shared = load_field(offsetof(abi::Block, shared));
  Value* frames = load_field(offsetof(abi::Block, frames));
  Value* offset = read_window_offset(out, true);
  Value* cluster_size = out.CreateZExt(read_special_register(out, "%cluster_nctarank"), out.getInt64Ty());
  Value* is_in_window = out.CreateICmpULT(offset, out.CreateMul(cluster_size, out.getInt64(abi::block_window_bytes)));
  Value* is_in_cluster = out.CreateAnd(
      is_in_window,
      out.CreateICmpULT(out.CreateAnd(offset, abi::block_window_bytes - 1), out.CreateSub(frames, shared)));
  Value* is_local = is_within(address, frames, load_field(offsetof(abi::Block, frames_end)));
  Value* is_shared = is_within(address, shared, frames);
  Value* results[] = {
      is_shared,     is_shared, is_in_cluster, is_local, out.CreateNot(out.CreateOr(is_in_cluster, is_local)),
      out.getFalse()};
  out.write_result(results[std::min(
      out.require_one_of({"shared", "shared::cta", "shared::cluster", "local", "global", "const", "param"}), 5)]);
}

/// Emits an instruction that only concerns caches.
void emit_cache_hint(Emitter& out) {
  consume_space(out);
  out.ignore_cache_hints();
  out.ignore({"L1", "L2", "tensormap"});
}

}  // namespace

Space consume_space(Emitter& out) {
  constexpr Space spaces[] = {Space::Block, Space::Block, Space::Cluster, Space::Generic};
  return spaces[std::min(
      out.consume_one_of({"shared", "shared::cta", "shared::cluster", "global", "local", "const", "param"}).value_or(3),
      3)];
}

void ignore_ordering(Emitter& out) {
  out.ignore({"cta", "cluster", "gpu", "sys", "relaxed", "acquire", "release", "acq_rel", "mmio"});
}

std::optional<Reduction> consume_reduction(Emitter& out) {
  const auto index = out.consume_one_of({"add", "min", "max", "and", "or", "xor", "inc", "dec"});
  return index ? std::optional(static_cast<Reduction>(*index)) : std::nullopt;
}

InstructionTable list_memory_instructions() {
  return {
      {"ld", emit_load},
      {"ldu", emit_load},
      {"st", emit_store},
      {"atom", emit_atomic<true>},
      {"red", emit_atomic<false>},
      {"fence", emit_fence_instruction},
      {"membar", emit_fence_instruction},
      {"cvta", emit_address_conversion},
      {"mapa", emit_block_mapping},
      {"getctarank",
       [](Emitter& out) {
         out.write_result(out.CreateUDiv(read_window_offset(out, consume_space(out) == Space::Generic),
                                         out.getInt64(abi::block_window_bytes)));
       }},
      {"isspacep", emit_space_test},
      {"prefetch", emit_cache_hint},
      {"prefetchu", emit_cache_hint},
      {"applypriority", emit_cache_hint},
      {"discard", emit_cache_hint},
      {"createpolicy",
       [](Emitter& out) {
         out.ignore({"fractional", "range", "cvt"});
         emit_cache_hint(out);
         out.write_result(out.getInt64(0));
       }},
  };
}

}  // namespace kiln::ptx
