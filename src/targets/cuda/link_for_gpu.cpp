#include "targets/cuda/link_for_gpu.h"
#include "support/global_lock.h"

namespace kiln::cuda {

void Image::record_statistics(runtime::Statistics& statistics) const {
  statistics.update_max("registers", cubin.get_register_count());
  statistics.update_max("spill_nbytes", cubin.get_spilled_bytes());
}

Image link_for_gpu(const Linkage::Units& units, const gpu::Architecture& gpu, const CudaEntry* entry) {
  Image image;
  std::vector<jit::nvidia::Object> objects;
  // Macros rename the kernel language's functions to their mangled C++ names.
  std::map<std::string, std::string> defines =
      jit::map_to_cpp_names(get_unit_pointers(entry != nullptr ? entry->units : units));
  defines["KILN_DEFINES_REPORTER"] = "1";
  for (std::size_t i = 0; i < units.size(); ++i) {
    const jit::Unit& unit = *units[i];
    if (!unit.generated_source_info) {
      const bool has_entry = entry != nullptr && i == entry->unit_index;
      objects.push_back(jit::nvidia::compile_object(unit, gpu, has_entry ? entry->get_name_expression() : ""));
      if (has_entry) image.symbol = objects.back().symbol;
      continue;
    }
    for (const jit::UnitSymbol& symbol : unit.symbols) {
      if (symbol.has_grid_barrier && symbol.kind == jit::UnitSymbol::Kind::Function)
        throw_error(
            symbol.loc, "unsupported-call",
            "on a GPU, `{}` cannot synchronise the grid when it is linked to its caller; call it as a jit function",
            symbol.name);
    }
    defines["KILN_FIRST_SITE"] = fmt::to_string(image.sites.size());
    objects.push_back(jit::nvidia::compile_generated(unit.source.text, defines, gpu));
    defines["KILN_DEFINES_REPORTER"] = "0";
    image.sites.insert(image.sites.end(), unit.generated_source_info->sites.begin(),
                       unit.generated_source_info->sites.end());
  }
  image.cubin = jit::nvidia::link_objects(objects, gpu);
  return image;
}

Image link_for_gpu(const KernelVariant& kernel_variant, const Linkage* linkage, const gpu::Architecture& gpu) {
  const codegen::PrintedCuda& source = kernel_variant.source;
  if (!source.calls_linked_functions)
    return {jit::nvidia::compile_standalone(source.text, gpu), source.sites, source.entry};
  Linkage::Units units = linkage != nullptr ? linkage->units : Linkage::Units();
  units.push_back(compile_generated_unit(source, gpu));
  jit::check_symbols(get_unit_pointers(units));
  Image image = link_for_gpu(units, gpu);
  image.symbol = source.entry;
  return image;
}

std::shared_ptr<gpu::LoadedModule> get_linkage_module(Linkage& linkage, gpu::Context& context, Host& host) {
  {
    const std::shared_lock lock(get_global_lock(GlobalLock::Caches));
    if (const auto it = linkage.gpu_modules.find(context.ordinal); it != linkage.gpu_modules.end()) return it->second;
  }
  const Image image = link_for_gpu(linkage.units, context.architecture);
  const auto module = std::make_shared<gpu::LoadedModule>(context, image.cubin.image,
                                                          gpu::ReportReader::Source{image.sites, 1, true}, host);
  const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
  return linkage.gpu_modules.try_emplace(context.ordinal, module).first->second;
}

}  // namespace kiln::cuda
