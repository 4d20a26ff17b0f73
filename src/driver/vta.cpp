#include "kiln/vta.h"

#include "driver/func_state.h"
#include "driver/launch_device.h"
#include "support/large_stack.h"
#include "targets/vta/program.h"
#include "targets/vta/simulator.h"

namespace kiln::vta {

std::map<std::string, std::int64_t> run(std::string_view instructions, std::span<char> dram, bool strict, Host* host) {
  return simulate_stream(instructions, dram, strict, {}, {}, Host::get_or_default(host)).counters;
}

Recording record(const Func& func, Arguments arguments, Host* host) {
  return ensure_sufficient_stack([&]() -> Recording {
    std::vector<Argument> storage;
    arguments = append_default_arguments(func.name(), func.parameters(), arguments, storage);
    const DeviceScope scope(Device("vta-sim"));
    const runtime::Variant variant =
        func.state().validate_launch(select_launch_device(func.parameters(), arguments), {}, arguments);
    Assembly assembly = assemble_launch(VtaProgram(func.state().select_program(variant), variant), {}, arguments,
                                        Host::get_or_default(host));
    return {std::move(assembly.instructions), std::move(assembly.dram)};
  });
}

std::string disassemble(std::string_view instructions) {
  if (instructions.size() % instruction_bytes != 0)
    throw_error<LaunchError>({}, "bad-stream", "the stream size must be a multiple of 16 bytes, but it is {} bytes",
                             instructions.size());
  std::string text;
  for (std::size_t instruction_index = 0; instruction_index < instructions.size() / instruction_bytes;
       ++instruction_index)
    text +=
        fmt::format("{:4}  {}\n", instruction_index, to_string(decode_instruction(instructions, instruction_index)));
  return text;
}

}  // namespace kiln::vta
