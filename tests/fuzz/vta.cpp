// Fuzzes VTA instruction streams. The input also initialises DRAM, from which the stream loads its micro-ops.
#include "fuzz.h"

void kiln::fuzz::try_input(std::string_view input) {
  std::string dram(input);
  dram.resize(1 << 16);
  // An odd input size selects strict mode, which enforces the hardware's constraints.
  const std::string_view stream = input.substr(0, input.size() / 2 * 2);
  CancellingHost host;
  std::ignore = vta::disassemble(stream);
  std::ignore = vta::run(stream, dram, stream.size() < input.size(), &host);
}
