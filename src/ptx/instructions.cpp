#include "ptx/instructions.h"

namespace kiln::ptx {

EmitFunction find_emit_function(llvm::StringRef opcode, bool is_float) {
  static const InstructionTable integer_table = list_integer_instructions();
  static const InstructionTable float_table = list_float_instructions();
  static const InstructionTable common_tables[] = {list_comparison_instructions(),   list_conversion_instructions(),
                                                   list_memory_instructions(),       list_thread_instructions(),
                                                   list_asynchronous_instructions(), list_matrix_instructions()};
  for (const InstructionTable& table : common_tables) {
    if (table.contains(opcode)) return table.at(opcode);
  }
  return (is_float ? float_table : integer_table).lookup(opcode);
}

}  // namespace kiln::ptx
