// Ahead-of-time compilation of one function to an object file and a C header.
#include <regex>

#include "codegen/cpp_names.h"
#include "driver/func_state.h"
#include "ir/traverse.h"
#include "jit/compile.h"
#include "kiln/module.h"
#include "runtime/cpu_levels.h"
#include "runtime/launch/prebuilt.h"
#include "support/global_lock.h"
#include "support/large_stack.h"
#include "support/text.h"
#include "targets/compute_signature.h"
#include "targets/cpu/convert_threads_to_blocks.h"
#include "targets/cpu/pipeline.h"

namespace kiln {
namespace {

using runtime::ParameterConstraint;
using runtime::PrebuiltKernel;
using runtime::SizeClass;

/// A fixed value, because the build machine's thread count does not predict that of the deployment machine.
constexpr int assumed_thread_count = 8;

/// Returns fast variants for the sample's layout, then a fallback for any strides, then one for any alignment too.
std::vector<PrebuiltKernel::CompiledVariant> plan_variants(const runtime::Signature& signature,
                                                           runtime::Variant variant) {
  variant.layouts.resize(signature.size());
  for (runtime::Layout& layout : variant.layouts) layout.short_extents = {};
  std::vector<PrebuiltKernel::CompiledVariant> versions;
  for (const SizeClass size : {SizeClass::CoreCaches, SizeClass::SharedCache, SizeClass::Memory})
    versions.push_back({{variant.layouts, variant.grid_rank, size}});
  variant.size = SizeClass::CoreCaches;
  if (variant.grid_rank > 0) variant.grid_rank = 3;
  for (const bool is_misaligned : {false, true}) {
    for (std::size_t i = 0; i < signature.size(); ++i) {
      if (signature[i].kind == ParameterConstraint::Kind::Array)
        variant.layouts[i] = {std::nullopt, is_misaligned && get_dtype_size(signature[i].dtype) > 1,
                              variant.layouts[i].same_as};
    }
    versions.push_back({variant, true});
  }
  return versions;
}

std::string get_c_type_name(DType dtype) {
  if (is_float(dtype)) return dtype == DType::Float64 ? "double" : "float";
  return dtype == DType::Bool ? "bool" : fmt::format("{}_t", dtype);
}

std::string generate_header(const std::string& symbol, std::span<const ParameterConstraint> signature, int level) {
  std::string notes;
  std::string parameters;
  std::string pointers;
  // The trailing underscore avoids collisions with macros such as `I` and `linux`.
  UniqueNames names({symbol});
  for (const ParameterConstraint& constraint : signature) {
    if (constraint.kind == ParameterConstraint::Kind::Constant) continue;
    const std::string& name = names.get_name(&constraint, codegen::sanitize_identifier(constraint.name) + "_");
    const bool is_array = constraint.kind == ParameterConstraint::Kind::Array;
    parameters += fmt::format(", {} {}", is_array ? "const kiln_array*" : get_c_type_name(constraint.dtype), name);
    pointers += fmt::format("{}{}, ", is_array ? "" : "&", name);
    if (is_array)
      notes += fmt::format("// {}: {}, {}{}.\n", name, constraint.dtype,
                           constraint.flat ? "contiguous" : format_count(constraint.shape.size(), "axis", "axes"),
                           constraint.written ? ", written" : "");
  }
  return fmt::format(R"(// Written by Kiln, for {level}. Link its object file, -lkiln_runtime and -lm.
#pragma once

#include <kiln/c_runtime.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" kiln_prebuilt {symbol}_code;
#else
extern kiln_prebuilt {symbol}_code;
#endif

{notes}static inline kiln_status {symbol}(kiln_grid grid{parameters}) {{
  const void* const arguments[] = {{{pointers}0}};
  return kiln_launch_prebuilt(&{symbol}_code, &grid, arguments);
}}
)",
                     fmt::arg("level", runtime::cpu_levels[level]), fmt::arg("symbol", symbol),
                     fmt::arg("notes", notes), fmt::arg("parameters", parameters), fmt::arg("pointers", pointers));
}

/// Generates the `kiln_prebuilt` definition. The description contains user text, so it is emitted as byte values.
std::string generate_descriptor(const std::string& symbol, const PrebuiltKernel& prebuilt,
                                const std::vector<std::string>& entries) {
  return fmt::format(R"(
const unsigned char kiln_description[] = {{{}}};
const kiln::abi::Entry kiln_entries[] = {{{}}};
struct KilnPrebuilt {{ const void* description; i64 bytes; const kiln::abi::Entry* entries; void* decoded; }};
KilnPrebuilt kiln_code asm("{}_code") = {{kiln_description, sizeof(kiln_description), kiln_entries, nullptr}};
)",
                     join(prebuilt.encode(), [](unsigned char byte) { return std::to_string(byte); }), join(entries),
                     symbol);
}

}  // namespace

ObjectFile prebuild(const Func& func, const Device& target, const std::optional<std::string>& name) {
  return ensure_sufficient_stack([&]() -> ObjectFile {
    const runtime::Variant& sample = func.get_sample_arguments().variant;
    ir::Function function = func.state().select_program(sample);
    const jit::Cpu* cpu = target.target().get_cpu();
    if (cpu == nullptr || !cpu->level)
      throw_error<LaunchError>({}, "wrong-device", "object files support only x86-64 targets; for {}, save a module",
                               quote_string(target.name()));
    if (function.result_buffer || ir::contains<ir::Invoke>(function.body))
      throw_error(
          function.loc, "unsupported-call",
          "`{}` returns a number, uses collective operations or calls linked code, so it cannot be an object file; "
          "save a module",
          function.name);
    const std::string symbol = name.value_or(function.name);
    if (symbol.size() > 256 || !std::regex_match(symbol, std::regex("[A-Za-z_][A-Za-z0-9_]*")))
      throw_error<LaunchError>({}, "bad-name", "{} is not a valid C identifier; pass a different `name`",
                               quote_string(symbol));

    PrebuiltKernel prebuilt{function.name, *cpu->level, function.uses_threads, func.state().signature};
    const std::string header = generate_header(symbol, prebuilt.signature, prebuilt.cpu_level);
    if (function.uses_threads) {
      function = cpu::convert_threads_to_blocks(function);
      prebuilt.signature = targets::compute_signature(function);
    }
    // Compile for the x86-64 level, not the exact processor, since the runtime can check only the level.
    cpu = &jit::get_cpu_for_level(prebuilt.cpu_level);
    prebuilt.versions = plan_variants(prebuilt.signature, sample);
    std::string text;
    std::vector<std::string> entries;
    for (PrebuiltKernel::CompiledVariant& version : prebuilt.versions) {
      function.name = fmt::format("{}_version_{}", symbol, entries.size());
      codegen::CppSource source =
          cpu::generate_cpp(function, version.variant, *cpu, !version.is_general, assumed_thread_count);
      text += source.text;
      entries.push_back(source.entry);
      version.sites = std::move(source.sites);
    }
    const std::shared_lock lock(get_global_lock(GlobalLock::Compiler));
    return {jit::compile_to_object(text + generate_descriptor(symbol, prebuilt, entries), *cpu, symbol + "_code"),
            header};
  });
}

}  // namespace kiln
