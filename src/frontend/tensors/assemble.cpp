// Builds a function from tensors: parameters, intermediates, and the loop nest of each stage in dependency order.
#include <algorithm>
#include <ranges>
#include <set>

#include "frontend/tensors/state.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/printer.h"
#include "ir/traverse.h"
#include "ir/verifier.h"

namespace kiln::frontend {
namespace {

using namespace ir;

/// Keeps a variable's identity, which loop handles refer to, at its first declaration, and clones later ones.
class RedeclarationCloner final : public Cloner {
 protected:
  Var declare_var(const Var& var) override {
    return declared_ids_.insert(var.get()).second ? var : Cloner::declare_var(var);
  }

 private:
  StorageSet declared_ids_;
};

class FunctionAssembler {
 public:
  Function build_function(const std::vector<Tensor>& tensors, const std::string& name) {
    require_identifier(name);
    function_.name = name;
    for (const Tensor& tensor : tensors) add_parameter(*tensor.state());
    for (const Tensor& tensor : tensors) add_stage(*tensor.state());
    if (stages_.empty())
      throw_error({}, "wrong-arguments", "`{}` computes nothing; add a tensor from `compute` to `tensors`", name);
    record_disjoint_params();
    append_block(checks_, allocations_);
    append_block(checks_, stages_);
    function_.body = rewriter_.visit_block(checks_);
    verify_function(function_, "tensor expressions");
    return function_;
  }

 private:
  void add_parameter(const Tensor::State& tensor) {
    if (!parameters_.insert(&tensor).second)
      throw_error({}, "wrong-arguments", "`{}` is listed twice", tensor.buffer->name);
    std::string name = tensor.buffer->name;
    for (int suffix = 1; !names_.insert(name).second; ++suffix)
      name = fmt::format("{}_{}", tensor.buffer->name, suffix);
    // Every element is written before any is read, so an output need not start at zero.
    ArrayParam array{tensor.buffer, tensor.get_extents(),
                     tensor.loop_nest.empty() ? ParamRole::Input : ParamRole::InOut};
    for (Expr& extent : array.shape) {
      if (const auto* variable = extent.as<Variable>())
        extent = extents_.try_emplace(variable->name, extent).first->second;
      if (extent->node_count == 1) continue;
      const std::size_t axis = &extent - array.shape.data();
      const Var actual_extent(fmt::format("{}_{}", name, axis), DType::Int64);
      checks_.emplace_back(Assert{equal(actual_extent, extent),
                                  Message() << fmt::format("axis {} of `{}` must have extent ", axis, name) << extent
                                            << ", but it has " << actual_extent,
                                  "wrong-shape"});
      extent = actual_extent;
    }
    function_.params.push_back({name, array});
  }

  void add_stage(const Tensor::State& tensor) {
    if (!visited_tensors_.insert(&tensor).second) return;
    const bool is_parameter = parameters_.contains(&tensor);
    if (tensor.loop_nest.empty() && !is_parameter)
      throw_error({}, "wrong-arguments", "the placeholder `{}` is read, so it must be in `tensors`",
                  tensor.buffer->name);
    for (const Var& extent : tensor.dependencies.extents) {
      if (!extents_.contains(extent.name()))
        throw_error({}, "bad-shape", "no tensor in `tensors` has an axis whose extent is exactly `{}`", extent.name());
      rewriter_.add_replacement(extent, extents_.at(extent.name()));
    }
    for (const auto& input : tensor.dependencies.inputs) add_stage(*input);
    if (!is_parameter)
      allocations_.emplace_back(Allocate{tensor.buffer, tensor.get_extents(), false}, tensor.loop_nest[0]->loc);
    append_block(stages_, tensor.loop_nest);
    stage_order_.push_back(&tensor);
  }

  /// An output may alias another argument only if each element of that argument is read before it is overwritten.
  void record_disjoint_params() {
    const auto find_param = [&](StorageId buffer) -> std::size_t {
      const auto get_buffer = [](const Param& param) -> StorageId { return param.as_array()->buffer.get(); };
      return std::ranges::find(function_.params, buffer, get_buffer) - function_.params.begin();
    };
    StorageSet later_reads;
    for (const Tensor::State* stage : stage_order_ | std::views::reverse) {
      const StorageSet reads = compute_effects(stage->loop_nest).reads;
      const std::size_t output_index = find_param(stage->buffer.get());
      // A reduction accumulates in its output.
      StorageSet conflicts = reads.contains(stage->buffer.get()) ? reads : StorageSet();
      conflicts.insert(later_reads.begin(), later_reads.end());
      walk_exprs(stage->loop_nest, [&](const Expr& expr) {
        const auto* load = expr.as<Load>();
        if (load != nullptr && !are_identical(load->source.indices, {stage->axes.begin(), stage->axes.end()}))
          conflicts.insert(load->source.buffer.get());
      });
      for (std::size_t other_index = 0;
           !stage->loop_nest.empty() && std::max(output_index, other_index) < function_.params.size(); ++other_index) {
        const ArrayParam& array = *function_.params[other_index].as_array();
        if (other_index != output_index && conflicts.contains(array.buffer.get()) &&
            array.buffer->dtype == stage->buffer->dtype && array.shape.size() == stage->axes.size())
          function_.disjoint_params.emplace_back(output_index, other_index);
      }
      std::ranges::copy_if(reads, std::inserter(later_reads, later_reads.end()), [&](StorageId storage_id) {
        return storage_id != stage->buffer.get() && find_param(storage_id) < function_.params.size();
      });
    }
  }

  Function function_;
  std::set<const Tensor::State*> parameters_, visited_tensors_;
  std::vector<const Tensor::State*> stage_order_;
  std::set<std::string> names_;
  std::map<std::string, Expr> extents_;
  Block checks_, allocations_, stages_;
  RedeclarationCloner rewriter_;
};

}  // namespace

Function assemble_function(const std::vector<Tensor>& tensors, const std::string& name) {
  return FunctionAssembler().build_function(tensors, name);
}

}  // namespace kiln::frontend
