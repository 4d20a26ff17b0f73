#include "driver/link_funcs.h"

#include <algorithm>

#include "driver/func_state.h"
#include "ir/build.h"
#include "ir/traverse.h"
#include "jit/cuda/link.h"
#include "targets/cuda/pipeline.h"

namespace kiln {
namespace {

using jit::UnitSymbol;

/// Fixes the shape and strides of `array` to those of `sample`, since a C function receives only a pointer.
void fix_layout(ir::ArrayParam& array, const ir::Param& param, const ArrayView* sample, ir::Rewriter& rewriter) {
  if (sample == nullptr && !ir::get_static_size(array.shape))
    throw_error(param.loc, "not-constant",
                "a caller passes only a pointer for `{}`, so specialise on an array of its shape", param.name);
  std::vector<std::int64_t> extents;
  for (const ir::Expr& extent : array.shape) extents.push_back(as_int(extent).value_or(0));
  const ArrayView view = sample == nullptr ? ArrayView(nullptr, array.buffer->dtype, extents)
                         : array.is_flat   ? runtime::flatten_view(*sample)
                                           : *sample;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.strides[axis] % get_dtype_size(view.dtype) != 0)
      throw_error(param.loc, "not-contiguous", "the array for `{}` is misaligned", param.name);
    rewriter.add_replacement(array.shape[axis], ir::index(view.shape[axis]));
    array.shape[axis] = ir::index(view.shape[axis]);
    array.strides.push_back(ir::index(view.strides[axis] / get_dtype_size(view.dtype)));
  }
}

/// Returns the IR of `func` with each weakly typed scalar parameter converted to its type in `declaration`.
ir::Function adapt_to_declaration(const Func& func, const UnitSymbol& declaration) {
  ir::Function function = func.state().function;
  const std::vector<Argument>& sample = func.get_sample_arguments().arguments;
  ir::Rewriter rewriter;
  std::size_t parameter_index = 0;
  for (std::size_t i = 0; i < function.params.size(); ++i) {
    ir::Param& param = function.params[i];
    if (std::holds_alternative<ir::ConstantParam>(param.kind)) continue;
    const auto* declared_type =
        parameter_index < declaration.parameters.size() ? &declaration.parameters[parameter_index++].type : nullptr;
    if (auto* array = std::get_if<ir::ArrayParam>(&param.kind))
      fix_layout(*array, param, sample.empty() ? nullptr : std::get_if<ArrayView>(&sample[i]), rewriter);
    auto* scalar = std::get_if<ir::ScalarParam>(&param.kind);
    if (scalar == nullptr || !scalar->is_weak || declared_type == nullptr ||
        declared_type->kind != runtime::NativeType::Kind::Scalar ||
        is_float(*declared_type->dtype) > is_float(scalar->var.dtype()))
      continue;
    const ir::Var typed_var(param.name, *declared_type->dtype);
    rewriter.add_replacement(scalar->var, ir::cast(scalar->var.dtype(), typed_var));
    scalar->var = typed_var;
  }
  function.body = rewriter.visit_block(function.body);
  return function;
}

const UnitSymbol* find_declaration(const std::string& name, const Linkage::Units& units) {
  for (const auto& unit : units) {
    const auto it = std::ranges::find(unit->declarations, name, &UnitSymbol::name);
    if (it != unit->declarations.end()) return &*it;
  }
  return nullptr;
}

}  // namespace

std::vector<Func> link_funcs(const std::vector<Func>& funcs, const std::shared_ptr<Linkage>& linkage) {
  // The external functions that `funcs` call are known only after they are compiled.
  Linkage::Units callers;
  for (const Func& func : funcs) {
    const Func::State& state = func.state();
    if (ir::contains<ir::Invoke>(state.function.body))
      callers.push_back(
          compile_generated_unit(cuda::print_kernel(state.function, func.get_sample_arguments().variant)));
  }
  Linkage::Units all_units = linkage->units;
  all_units.insert(all_units.end(), callers.begin(), callers.end());
  for (const Func& func : funcs) {
    const UnitSymbol* declaration = find_declaration(func.name(), all_units);
    if (declaration == nullptr) continue;
    const bool returns_scalar = declaration->type.kind == runtime::NativeType::Kind::Scalar;
    linkage->units.push_back(compile_generated_unit(cuda::print_device_function(
        adapt_to_declaration(func, *declaration), returns_scalar ? declaration->type.dtype : std::nullopt)));
  }
  for (const auto& caller : callers) {
    jit::Units units = get_unit_pointers(linkage->units);
    units.push_back(caller.get());
    jit::check_symbols(units);
  }
  const bool callee_uses_threads = std::ranges::any_of(linkage->units, &jit::Unit::functions_use_threads);
  std::vector<Func> linked_funcs;
  for (const Func& func : funcs) {
    ir::Function function = func.state().function;
    function.uses_threads |= callee_uses_threads && ir::contains<ir::Invoke>(function.body);
    auto state = std::make_shared<Func::State>(std::move(function), func);
    state->linkage = linkage;
    linked_funcs.emplace_back(std::move(state));
  }
  return linked_funcs;
}

}  // namespace kiln
