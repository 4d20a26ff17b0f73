// mbarriers and asynchronous copies, which the runtime executes.
#include "ptx/instructions.h"

namespace kiln::ptx {
namespace {

using namespace llvm;
using runtime::Opcode;

void emit_mbarrier_arrival(Emitter& out, Value* address, bool drops) {
  const bool expects_bytes = out.consume("expect_tx");
  out.ignore({"noComplete"});
  Value* count = !expects_bytes && out.count_operands() > 2 ? out.read(2, b32) : out.getInt32(1);
  Value* zero = out.getInt32(0);
  out.write_result(out.pack(out.call_runtime(
      {Opcode::MbarrierUpdate}, {address, count, expects_bytes ? out.read(2, b32) : zero, drops ? count : zero}, 2)));
}

void emit_mbarrier(Emitter& out) {
  ignore_ordering(out);
  const Space space = consume_space(out);
  const auto read_address = [&](int index) { return out.read_pointer(out.get_operand(index), space); };
  if (const auto form = out.consume_one_of({"arrive", "arrive_drop"}))
    return emit_mbarrier_arrival(out, read_address(1), form == 1);
  if (out.consume_one_of({"test_wait", "try_wait"})) {
    // The lowest bit of a state is the parity of its phase.
    out.ignore({"parity"});
    return out.write_result(out.call_runtime({Opcode::MbarrierWait}, {read_address(1), out.read(2, b32)}, 1)[0]);
  }
  Value* zero = out.getInt32(0);
  switch (out.require_one_of({"init", "inval", "expect_tx", "complete_tx"})) {
    case 0: out.call_runtime({Opcode::MbarrierInit}, {read_address(0), out.read(1, b32)}); break;
    case 1: out.call_runtime({Opcode::MbarrierInvalidate}, {read_address(0)}); break;
    case 2: out.call_runtime({Opcode::MbarrierUpdate}, {read_address(0), zero, out.read(1, b32), zero}, 2); break;
    default:
      out.call_runtime({Opcode::MbarrierUpdate}, {read_address(0), zero, out.CreateNeg(out.read(1, b32)), zero}, 2);
  }
}

/// Emits `cp.async.ca` or `cp.async.cg`. Its fourth operand is the size of the source, or a flag to ignore it.
void emit_thread_copy(Emitter& out) {
  const Space destination_space = consume_space(out);
  const Space source_space = consume_space(out);
  Value* bytes = out.read(2, b32);
  Value* source_bytes = bytes;
  if (const std::size_t policy_count = out.ignore_cache_hints() ? 1 : 0; out.count_operands() > 3 + policy_count) {
    const Operand& operand = out.get_operand(3);
    source_bytes = out.is_predicate(operand) ? out.CreateSelect(out.read(operand, predicate), out.getInt32(0), bytes)
                                             : out.read(operand, b32);
  }
  out.call_runtime({Opcode::Copy}, {out.read_pointer(out.get_operand(0), destination_space),
                                    out.read_pointer(out.get_operand(1), source_space), bytes, source_bytes});
}

void emit_bulk_copy(Emitter& out) {
  const auto ranks = out.consume("tensor") ? out.consume_numbers("([1-5])d") : SmallVector<int, 3>();
  out.ignore({"tile", "noftz"});
  out.ignore_cache_hints();
  const Space destination_space = consume_space(out);
  if (out.consume("prefetch")) return out.ignore({"L2"});
  const Space source_space = consume_space(out);
  const bool is_store = destination_space == Space::Generic;
  out.require_one_of({is_store ? "bulk_group" : "mbarrier::complete_tx::bytes"});
  runtime::Instruction instruction{.opcode = ranks.empty() ? Opcode::BulkCopy : Opcode::TensorCopy,
                                   .reduction = out.consume("reduce") ? consume_reduction(out) : std::nullopt,
                                   .reads_shared_memory = source_space != Space::Generic,
                                   .writes_global_memory = is_store};
  const std::size_t mbarrier_index = ranks.empty() ? 3 : 2;
  Values operands{is_store ? out.getInt64(0) : out.read_pointer(out.get_operand(mbarrier_index), destination_space),
                  out.consume("multicast::cluster") ? out.read(mbarrier_index + 1, b16) : out.getInt16(0),
                  out.read_pointer(out.get_operand(0), destination_space),
                  out.read_pointer(out.get_operand(1), source_space)};
  if (ranks.empty()) {
    if (instruction.reduction) instruction.type = out.get_type();
    operands.push_back(out.read(2, b32));
  } else {
    if (is_store) std::swap(operands[2], operands[3]);
    const Operand& tensor = out.get_operand(is_store ? 0 : 1);
    instruction.count = ranks[0];
    if (tensor.elements.size() != 2 || std::ssize(Emitter::get_elements(tensor.elements[1])) != instruction.count)
      out.reject(fmt::format("its tensor operand needs a tensor map and {} coordinates", instruction.count));
    for (const Operand& coordinate : Emitter::get_elements(tensor.elements[1]))
      operands.push_back(out.read(coordinate, b32));
  }
  out.call_runtime(instruction, operands);
}

void emit_copy(Emitter& out) {
  out.require_one_of({"async"});
  const bool is_bulk = out.consume("bulk");
  const bool waits_for_all = out.consume("wait_all");
  const bool commits = waits_for_all || out.consume("commit_group");
  if (commits) out.call_runtime({is_bulk ? Opcode::BulkCommit : Opcode::CopyCommit}, {});
  if (waits_for_all || out.consume("wait_group")) {
    out.call_runtime({.opcode = is_bulk ? Opcode::BulkWait : Opcode::CopyWait,
                      .waits_only_for_reads = is_bulk && out.consume("read")},
                     waits_for_all ? out.getInt32(0) : out.read(0, b32));
  } else if (out.consume("mbarrier")) {
    // Without `.noinc`, the arrival only undoes an increment of the pending count.
    out.require_one_of({"arrive"});
    out.call_runtime({Opcode::CopyArrive}, {out.read_pointer(out.get_operand(0), consume_space(out)),
                                            out.getInt32(out.consume("noinc") ? 1 : 0)});
  } else if (!commits) {
    (is_bulk ? emit_bulk_copy : emit_thread_copy)(out);
  }
}

}  // namespace

InstructionTable list_asynchronous_instructions() { return {{"mbarrier", emit_mbarrier}, {"cp", emit_copy}}; }

}  // namespace kiln::ptx
