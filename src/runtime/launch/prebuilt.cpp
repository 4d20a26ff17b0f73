#include "runtime/launch/prebuilt.h"

#include "runtime/c_values.h"
#include "runtime/cpu_levels.h"
#include "runtime/launch/native_launch.h"
#include "runtime/launch_limits.h"
#include "support/number.h"
#include "support/records.h"

namespace kiln::runtime {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ParameterConstraint::Extent, name, fixed, same_as)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ParameterConstraint, kind, name, loc, dtype, shape, flat, written, zeroed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Layout, unit_axis, misaligned, same_as)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Variant, layouts, grid_rank, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Site::Value, dtype, rank)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Site, action, loc, kind, text, values)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PrebuiltKernel::CompiledVariant, variant, is_general, sites)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PrebuiltKernel, name, cpu_level, uses_threads, signature, versions)

namespace {

const PrebuiltKernel& decode_metadata(kiln_prebuilt& code) {
  if (const PrebuiltKernel* cached_kernel = code.decoded.load(std::memory_order_acquire)) return *cached_kernel;
  const Record record = decode_record({code.description, static_cast<std::size_t>(code.description_bytes)});
  if (record.at("format") != PrebuiltKernel::format_version)
    throw_error<LaunchError>({}, "bad-module",
                             "this object file was built for another release of Kiln's runtime; compile it again");
  auto kernel = std::make_unique<const PrebuiltKernel>(record.get<PrebuiltKernel>());
  check_cpu_level("`" + kernel->name + "`", kernel->cpu_level, detect_host_cpu_level());
  const PrebuiltKernel* existing_kernel = nullptr;
  return code.decoded.compare_exchange_strong(existing_kernel, kernel.get()) ? *kernel.release() : *existing_kernel;
}

bool is_compatible_variant(const PrebuiltKernel::CompiledVariant& version, const Variant& actual) {
  const Variant& assumed_variant = version.variant;
  const auto is_compatible_layout = [](const Layout& assumed_layout, const Layout& actual_layout) {
    return (!assumed_layout.unit_axis || assumed_layout.unit_axis == actual_layout.unit_axis) &&
           assumed_layout.misaligned >= actual_layout.misaligned && assumed_layout.same_as == actual_layout.same_as;
  };
  return (version.is_general || assumed_variant.size == actual.size) && assumed_variant.grid_rank >= actual.grid_rank &&
         std::ranges::equal(assumed_variant.layouts, actual.layouts, is_compatible_layout);
}

void launch_prebuilt_kernel(kiln_prebuilt& code, Grid grid, const void* const* values) {
  const PrebuiltKernel& kernel = decode_metadata(code);
  std::vector<Argument> arguments;
  arguments.reserve(kernel.signature.size());
  for (const ParameterConstraint& constraint :
       std::span(kernel.signature).first(kernel.signature.size() - (kernel.uses_threads ? block_argument_count : 0))) {
    if (constraint.kind == ParameterConstraint::Kind::Array) {
      if (std::get<ArrayView>(arguments.emplace_back(from_c(static_cast<const kiln_array*>(*values++)))).gpu_index)
        throw_error<LaunchError>(constraint.loc, "wrong-device", "`{}` must be in the host's memory", constraint.name);
    } else if (constraint.kind == ParameterConstraint::Kind::Scalar) {
      arguments.emplace_back(
          Constant(read_number(is_half(constraint.dtype) ? DType::Float32 : constraint.dtype, *values++)));
    } else {
      arguments.emplace_back();
    }
  }
  if (kernel.uses_threads) {
    check_thread_grid(kernel.name, grid);
    convert_threads_to_blocks(grid, arguments);
  } else if (grid.threads) {
    throw_error<LaunchError>({}, "bad-grid", "`{}` uses no threads, so it takes a grid without a block size",
                             kernel.name);
  }
  const Variant variant = check_launch(kernel.signature, grid, arguments);
  if (std::ranges::count(grid.blocks, 0) > 0) return;
  for (std::size_t i = 0; i < kernel.versions.size(); ++i) {
    const PrebuiltKernel::CompiledVariant& version = kernel.versions[i];
    if (!is_compatible_variant(version, variant)) continue;
    zero_outputs(kernel.signature, arguments);
    if (launch_native({code.entries[i], kernel.signature, version.variant, version.sites}, grid, arguments,
                      Host::get_or_default(nullptr)))
      return;
  }
  throw_error<LaunchError>({}, "wrong-layout", "`{}` was compiled ahead of time, and {}", kernel.name,
                           variant.grid_rank > kernel.versions.back().variant.grid_rank
                               ? "for one block, because it never reads its block index"
                               : "for a different aliasing: the arguments differ in which arrays are the same view");
}

}  // namespace

std::string PrebuiltKernel::encode() const {
  Record record = *this;
  record["format"] = format_version;
  return kiln::encode_record(std::move(record));
}

}  // namespace kiln::runtime

kiln_status kiln_launch_prebuilt(kiln_prebuilt* code, const kiln_grid* grid, const void* const* arguments) {
  try {
    kiln::runtime::launch_prebuilt_kernel(*code, kiln::runtime::from_c(grid), arguments);
    return KILN_OK;
  } catch (...) {
    return kiln_record_current_exception();
  }
}
