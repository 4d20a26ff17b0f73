#include "vta.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "call.h"
#include "kiln/vta.h"

namespace kiln::python {

void bind_vta(nb::module_& module) {
  using namespace nb::literals;
  using Bytes = nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  const auto to_string_view = [](const nb::bytes& bytes) { return std::string_view(bytes.c_str(), bytes.size()); };
  module.def(
      "vta_run",
      [to_string_view](const nb::bytes& instructions, const Bytes& dram, bool strict) {
        const std::string_view stream = to_string_view(instructions);
        const std::span memory(reinterpret_cast<char*>(dram.data()), dram.size());
        return call_without_gil([&](Host* host) { return vta::run(stream, memory, strict, host); });
      },
      "instructions"_a, "dram"_a.noconvert(), "strict"_a);
  module.def("vta_record", [](LanguageCallee& callee, const nb::tuple& positional, const nb::dict& keywords) {
    const Call call(callee, positional, keywords);
    PythonHost host;
    const auto [instructions, dram] = vta::record(callee.prepare(call.arguments()), call.arguments(), &host);
    return nb::make_tuple(nb::bytes(instructions.data(), instructions.size()), nb::bytearray(dram.data(), dram.size()));
  });
  module.def("vta_disassemble", [to_string_view](const nb::bytes& instructions) {
    return vta::disassemble(to_string_view(instructions));
  });
}

}  // namespace kiln::python
