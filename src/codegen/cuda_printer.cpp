#include "codegen/cuda_printer.h"

#include <algorithm>

#include "codegen/cpp_names.h"
#include "codegen/statement_printer.h"
#include "ir/build.h"
#include "ir/printer.h"
#include "ir/traverse.h"
#include "support/linked_names.h"

namespace kiln::codegen {
namespace {

using namespace ir;
using runtime::Site;

/// Per-thread arrays that are larger than this are allocated on the device heap.
constexpr std::int64_t max_local_array_bytes = 32 << 10;
/// The limit on statically declared shared memory. CUDA allows 48 KB, part of which the prelude uses.
constexpr std::int64_t max_static_shared_bytes = 36 << 10;

/// Returns the C++ type that other units use for `dtype`. This unit represents 16-bit floats by their bits.
std::string format_external_type(DType dtype) {
  if (!is_half(dtype)) return format_scalar_type(dtype);
  return dtype == DType::Float16 ? "__half" : "__nv_bfloat16";
}

std::string format_element_type(const Buffer& buffer) { return format_scalar_type(get_memory_dtype(buffer->dtype)); }

std::string format_bit_cast(const std::string& value, const std::string& from_type, const std::string& to_type) {
  return from_type == to_type ? value : fmt::format("kiln::bit_cast<{}>({})", to_type, value);
}

class CudaPrinter final : StatementPrinter {
 public:
  /// `is_device_function` selects a device function for other units to call, rather than a kernel.
  CudaPrinter(const Function& function, bool is_device_function, std::optional<DType> result_dtype)
      : StatementPrinter(function, true),
        is_device_function_(is_device_function),
        result_dtype_(function.result_buffer ? result_dtype.value_or(function.result_buffer->dtype)
                                             : std::optional<DType>()) {}

  PrintedCuda print_function(const std::string& qualifiers, bool syncs_grid = false) {
    place_shared_arrays();
    const std::string entry = is_device_function_ ? std::string(any_linkage_prefix) + function_.name
                                                  : "kiln_" + sanitize_identifier(function_.name);
    for (std::size_t i = 0; i < function_.params.size(); ++i) add_parameter(i);
    if (syncs_grid) join_grid_barrier(function_.params.back().as_array()->buffer);
    declare_linked_functions();
    loc_ = function_.loc;
    open_scope(
        fmt::format("extern \"C\" {} {} {}({})", is_device_function_ ? "__device__" : "__global__",
                    is_device_function_ && result_dtype_ ? format_external_type(*result_dtype_) : "void" + qualifiers,
                    entry, join(parameters_)));
    for (const std::string& prologue_line : prologue_) write_line(prologue_line);
    print_node(function_.body);
    close_scope();
    const std::string preamble = formatter_.format_preamble();
    line_locations_.insert(line_locations_.begin(), std::ranges::count(preamble, '\n'), function_.loc);
    return {preamble + out_.text(),  entry,         std::move(inputs_), std::move(sites_), std::move(line_locations_),
            calls_linked_functions_, dynamic_bytes_};
  }

 private:
  using StatementPrinter::print_node;

  static std::int64_t get_aligned_bytes(const ArrayParam& array) {
    return (std::max<std::int64_t>(*as_int(array.shape[0]), 1) * get_dtype_size(array.buffer->dtype) + 15) / 16 * 16;
  }

  /// Places the shared arrays that exceed the static limit at the start of dynamic shared memory.
  void place_shared_arrays() {
    for (const Param& param : function_.params) {
      const auto* array = param.as_array();
      if (array == nullptr || !array->is_shared_memory || !as_int(array->shape[0])) continue;
      const bool is_static =
          is_device_function_ || static_bytes_ + get_aligned_bytes(*array) <= max_static_shared_bytes;
      if (!is_static) dynamic_shared_offsets_[array->buffer] = dynamic_bytes_;
      (is_static ? static_bytes_ : dynamic_bytes_) += get_aligned_bytes(*array);
    }
    formatter_.reserved_shared_bytes = dynamic_bytes_;
  }

  /// Adds a parameter. Other units pass it as `external_type`, and the body uses it as `internal_type`.
  void add_input(std::size_t argument_index, const std::string& name, const std::string& external_type,
                 const std::string& internal_type, bool is_mutable = false) {
    inputs_.push_back({argument_index, next_word_index_});
    if (external_type == internal_type || !is_device_function_) {
      parameters_.push_back(internal_type + " " + name);
      return;
    }
    const std::string external_name = formatter_.make_unique_name(name + "_argument");
    parameters_.push_back(external_type + " " + external_name);
    prologue_.push_back(fmt::format("{}auto {} = {};", is_mutable ? "" : "const ", name,
                                    format_bit_cast(external_name, external_type, internal_type)));
  }

  void add_array(std::size_t argument_index, const ArrayParam& array) {
    const std::string name = formatter_.get_name(array.buffer);
    const std::string element_type = format_element_type(array.buffer);
    if (array.buffer == function_.result_buffer) {
      prologue_.push_back(fmt::format("{} {}[1];", element_type, name));
    } else if (array.is_shared_memory && as_int(array.shape[0]) && !dynamic_shared_offsets_.contains(array.buffer)) {
      prologue_.push_back(fmt::format("__shared__ __align__(16) {} {}[{}];", element_type, name,
                                      std::max<std::int64_t>(*as_int(array.shape[0]), 1)));
    } else if (array.is_shared_memory) {
      const std::int64_t byte_offset =
          as_int(array.shape[0]) ? dynamic_shared_offsets_.at(array.buffer) : dynamic_bytes_;
      prologue_.push_back(
          fmt::format("{0}* const {1} = kiln::get_dynamic_shared<{0}>({2});", element_type, name, byte_offset));
    } else {
      // `const __restrict__` asserts only that nothing writes the array while the kernel runs.
      const bool is_constant = !is_device_function_ && !effects_.writes.contains(array.buffer.get());
      const std::string pointer = array.is_misaligned ? "kiln::Unaligned<" + element_type + ">"
                                  : is_constant       ? "const " + element_type + "* __restrict__"
                                                      : element_type + "*";
      if (array.is_misaligned) formatter_.unaligned_buffers.insert(array.buffer.get());
      add_input(argument_index, name, format_external_type(array.buffer->dtype) + "*", pointer);
      for (const auto* layout_values : {&array.shape, &array.strides}) {
        for (const Expr& layout_value : *layout_values) {
          ++next_word_index_;
          if (layout_value.as<Variable>() != nullptr && effects_.reads.contains(layout_value.get()) &&
              passed_variables_.insert(layout_value.get()).second)
            add_input(argument_index, formatter_.get_name(layout_value), "i64", "i64");
        }
      }
      ++next_word_index_;
    }
  }

  void add_parameter(std::size_t argument_index) {
    const Param& param = function_.params[argument_index];
    if (const auto* array = param.as_array()) add_array(argument_index, *array);
    if (const auto* scalar = param.as_scalar()) {
      add_input(argument_index, formatter_.get_name(scalar->var), format_external_type(scalar->var.dtype()),
                formatter_.format_type(scalar->var), effects_.writes.contains(scalar->var.get()));
      ++next_word_index_;
    }
  }

  /// Registers the thread with the grid `barrier`, which must be notified of each thread that returns or fails.
  void join_grid_barrier(const Buffer& barrier) {
    if (!effects_.writes.contains(barrier.get())) return;
    grid_barrier_ = formatter_.get_name(barrier);
    // In any other kernel, all threads reach every barrier.
    if (function_.uses_threads)
      prologue_.push_back(
          fmt::format("const kiln::GridMember {}{{{}}};", formatter_.make_unique_name("grid_member"), grid_barrier_));
  }

  /// Returns a lambda that a thread calls before it exits here without unwinding, or "" if no cleanup is needed.
  [[nodiscard]] std::string format_cleanup(bool aborts_grid) const {
    std::string body;
    for (const std::string& array : heap_arrays_) body += array + ".release(); ";
    if (aborts_grid && !grid_barrier_.empty()) body += fmt::format("kiln::abort_grid({}); ", grid_barrier_);
    return body.empty() ? body : fmt::format("[&] {{ {}}}", body);
  }

  void print_check(const std::string& condition, const std::string& kind, const Message& message) {
    std::vector<std::string> arguments = add_site(Site::Action::Fail, kind, message);
    const std::string cleanup = format_cleanup(true);
    if (!cleanup.empty()) arguments.insert(arguments.begin(), cleanup);
    write_line(fmt::format("if (!{}) {};", condition,
                           formatter_.format_call(cleanup.empty() ? "fail" : "clean_up_and_fail", arguments)));
  }

  void print_node(const Block& block) override {
    const std::size_t outer_count = heap_arrays_.size();
    StatementPrinter::print_node(block);
    heap_arrays_.resize(outer_count);
  }

  static std::string format_operand_type(const Expr& operand) {
    const auto* address = operand.as<Address>();
    if (address == nullptr) return format_external_type(operand.dtype());
    return (address->is_written ? "" : "const ") + format_external_type(operand.dtype()) + "*";
  }

  void declare_linked_functions() {
    std::map<std::string, std::string> declarations;
    walk_preorder(function_.body, [&](const Stmt& stmt) {
      const auto* invoke = stmt.as<Invoke>();
      if (invoke == nullptr || invoke->primitive != Primitive::Extern) return;
      const std::string text = fmt::format(
          "extern \"C\" __device__ {} {}{}({});", invoke->result ? format_operand_type(invoke->result) : "void",
          any_linkage_prefix, invoke->name, join(invoke->operands, format_operand_type));
      const auto [entry, is_new] = declarations.try_emplace(invoke->name, text);
      if (entry->second != text)
        throw_error(stmt->loc, "mismatched-symbol", "`{}` is declared with two different types", invoke->name);
      loc_ = stmt->loc;
      calls_linked_functions_ = true;
      if (is_new) write_line(text);
    });
  }

  std::string format_linked_call(const Invoke& node) {
    const std::string operands = join(node.operands, [&](const Expr& operand) {
      const bool is_pointer = operand.as<Address>() != nullptr;
      if (!is_half(operand.dtype()) && !is_pointer) return formatter_.format_expr(operand);
      return is_pointer ? fmt::format("({})({})", format_operand_type(operand), formatter_.format_expr(operand))
                        : format_bit_cast(formatter_.format_expr(operand), "", format_operand_type(operand));
    });
    const std::string call = fmt::format("{}{}({})", any_linkage_prefix, node.name, operands);
    return node.result ? format_bit_cast(call, format_operand_type(node.result), formatter_.format_type(node.result))
                       : call;
  }

  void print_node(const Invoke& node) override {
    std::vector<std::string> operands;
    for (const Expr& operand : node.operands) operands.push_back(formatter_.format_expr(operand));
    const bool may_exit =
        node.primitive == Primitive::SyncGrid || (node.primitive == Primitive::SyncThreads && !node.immediates.empty());
    if (may_exit && !heap_arrays_.empty()) operands.push_back(format_cleanup(false));
    // Only a block of user-specified size can end in a partial warp.
    const bool is_shuffle = node.primitive >= Primitive::Shuffle && node.primitive <= Primitive::ShuffleXor;
    const std::string callee = fmt::format("{}{}", is_shuffle && !function_.uses_threads ? "full_warp::" : "",
                                           format_callee(get_primitive_name(node.primitive), node.immediates));
    const std::string call =
        node.primitive == Primitive::Extern ? format_linked_call(node) : formatter_.format_call(callee, operands);
    write_line(node.result ? fmt::format("{} = {};", format_declaration(node.result), call) : call + ";");
  }

  /// Prints `loop` with `kiln::Range` unless its step is 1: a per-thread trip counter is hard for the compiler to
  /// analyze.
  void print_node(const For& loop) override {
    if (loop.role == LoopRole::Unrolled) write_line("#pragma unroll");
    if (is_int(loop.step, 1)) return StatementPrinter::print_node(loop);
    open_scope(fmt::format("for (const i64 {} : kiln::Range{{{}, {}, {}}})", formatter_.get_name(loop.index),
                           formatter_.format_expr(loop.begin), formatter_.format_expr(loop.end),
                           formatter_.format_expr(loop.step)));
    print_loop_body(loop.body);
  }

  void print_node(const Allocate& node) override {
    const std::string name = formatter_.get_name(node.buffer);
    if (is_local_array(node)) {
      write_line(fmt::format("{} {}[{}];", format_element_type(node.buffer), name,
                             std::max<std::int64_t>(*as_int(node.shape[0]), 1)));
      return;
    }
    const std::string storage_name = formatter_.make_unique_name(name + "_memory");
    write_line(fmt::format("const kiln::Heap<{}> {}({});", format_element_type(node.buffer), storage_name,
                           formatter_.format_expr(node.shape[0])));
    write_line(fmt::format("const auto {} = {}.elements;", name, storage_name));
    print_check(name, "out-of-memory", Message() << "there is not enough memory for this array on the device heap");
    heap_arrays_.push_back(storage_name);
  }

  void print_node(const Assert& node) override {
    print_check(formatter_.format_operand(node.condition), node.kind, node.message);
  }

  void print_node(const Print& node) override {
    Message message = node.message;
    // The host reads a printed tile asynchronously, so the tile is copied.
    for (Expr& value : message.values) {
      const auto* tile = as_call(value, Intrinsic::TileArgument);
      if (tile == nullptr) continue;
      std::vector<Expr> operands = tile->operands;
      operands[0] = call(Intrinsic::ExportTile, {},
                         {operands[0], compute_element_count({operands.begin() + 1, operands.end()})}, DType::Int64);
      value = call(Intrinsic::TileArgument, {}, std::move(operands), value.dtype());
    }
    write_line(formatter_.format_call("print", add_site(Site::Action::Print, "", message)) + ";");
  }

  std::string format_return() override {
    if (!is_device_function_ || !result_dtype_) return "return;";
    const Expr stored_result = load(function_.result_buffer, {index(0)});
    const bool needs_float32_step =
        is_half(stored_result.dtype()) || (is_half(*result_dtype_) && stored_result.dtype() != DType::Float64);
    const Expr value = cast(*result_dtype_, needs_float32_step ? cast(DType::Float32, stored_result) : stored_result);
    return fmt::format("return {};", format_bit_cast(formatter_.format_expr(value), formatter_.format_type(value),
                                                     format_external_type(*result_dtype_)));
  }

  bool is_device_function_, calls_linked_functions_ = false;
  std::optional<DType> result_dtype_;
  std::vector<std::string> parameters_, prologue_;
  std::vector<PrintedCuda::Input> inputs_;
  std::string grid_barrier_;              ///< Empty if the kernel does not synchronize its grid.
  std::vector<std::string> heap_arrays_;  ///< The heap arrays that are currently in scope.
  StorageSet passed_variables_;
  int next_word_index_ = 3;
  std::unordered_map<Buffer, std::int64_t> dynamic_shared_offsets_;
  std::int64_t static_bytes_ = 0, dynamic_bytes_ = 0;
};

}  // namespace

bool is_local_array(const Allocate& array) {
  return as_int(array.shape[0]).value_or(INT64_MAX) <= max_local_array_bytes / get_dtype_size(array.buffer->dtype);
}

PrintedCuda print_cuda_kernel(const Function& function, std::int64_t max_threads, int cluster_size, bool syncs_grid) {
  std::string qualifiers = max_threads > 0 ? fmt::format(" __launch_bounds__({})", max_threads) : "";
  if (cluster_size > 1) qualifiers += fmt::format(" __cluster_dims__({}, 1, 1)", cluster_size);
  return CudaPrinter(function, false, std::nullopt).print_function(qualifiers, syncs_grid);
}

PrintedCuda print_cuda_function(const Function& function, std::optional<DType> result_dtype) {
  return CudaPrinter(function, true, result_dtype).print_function("");
}

}  // namespace kiln::codegen
