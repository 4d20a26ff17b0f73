#include "codegen/cpp_printer.h"

#include <utility>

#include "codegen/cpp_names.h"
#include "codegen/statement_printer.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace kiln::codegen {
namespace {

using namespace ir;
using runtime::Site;

constexpr std::size_t max_inline_nests = 32;

class CppPrinter final : StatementPrinter {
 public:
  explicit CppPrinter(const Function& function) : StatementPrinter(function, false) {}

  CppSource print_function() {
    select_outlined_loops(function_.body);
    const std::string entry = "kiln_" + sanitize_identifier(function_.name);
    open_scope(fmt::format("extern \"C\" bool {}(const i64* arguments, kiln::Worker* worker)", entry));
    write_line("const i64 grid[] = {arguments[0], arguments[1], arguments[2]};");
    for (const Param& param : function_.params) unpack_argument(param);
    print_function_body([&] { print_node(function_.body); });
    close_scope();
    return {formatter_.format_preamble() + out_.text(), entry, std::move(sites_)};
  }

 private:
  using StatementPrinter::print_node;

  /// Prints the body of the entry function or of a task.
  template <class BodyPrinter>
  void print_function_body(const BodyPrinter& print_body) {
    write_line("kiln::PollCounter poll_counter;");
    print_body();
    write_line("return true;");
  }

  std::string format_next_argument(const std::string& type) {
    return fmt::format("kiln::from_word<{}>(arguments[{}])", type, next_word_index_++);
  }

  void unpack_argument(const Expr& value) {
    const std::string word = format_next_argument(formatter_.format_type(value));
    if (value.as<Variable>() == nullptr || !effects_.reads.contains(value.get()) ||
        !unpacked_variables_.insert(value.get()).second)
      return;
    write_line(fmt::format("{} = {};", format_declaration(value), word));
  }

  void unpack_argument(const Param& param) {
    if (const auto* scalar = param.as_scalar()) unpack_argument(scalar->var);
    const ArrayParam* array = param.as_array();
    if (array == nullptr) return;
    const std::string element_type = format_scalar_type(get_memory_dtype(array->buffer->dtype));
    const std::string pointer = array->is_misaligned ? formatter_.format_call("BytePointer<" + element_type + ">",
                                                                              {format_next_argument("char*")})
                                                     : format_next_argument(element_type + "*");
    write_line(fmt::format("const auto {} = {};", formatter_.get_name(array->buffer), pointer));
    for (const Expr& extent : array->shape) unpack_argument(extent);
    for (const Expr& stride : array->strides) unpack_argument(stride);
  }

  void print_node(const Invoke& /*node*/) override {
    throw_internal_error("a thread primitive reached the CPU printer");
  }

  void print_node(const Allocate& node) override {
    const std::string element_type = format_scalar_type(get_memory_dtype(node.buffer->dtype));
    const std::string name = formatter_.get_name(node.buffer);
    if (node.scratch_index) {
      write_line(fmt::format("{0}* const {1} = kiln::get_scratch<{0}>(worker, {2}, {3});", element_type, name,
                             *node.scratch_index, formatter_.format_expr(node.shape[0])));
      write_line(
          fmt::format("if (!{}) [[unlikely]] return {};", name, format_report_call(Site::Action::OutOfMemory, "", {})));
      return;
    }
    // A task captures this pointer by value; capturing the array would copy it.
    const std::string storage_name = formatter_.make_unique_name(name + "_memory");
    write_line(fmt::format("alignas(64) {} {}[{}];", element_type, storage_name,
                           formatter_.format_expr(max(node.shape[0], index(1)))));
    write_line(fmt::format("{}* const {} = {};", element_type, name, storage_name));
  }

  void print_loop_body(const Block& body) override {
    if (loop_depth_++ == 0 && compute_effects(body).has_return) {
      next_block_label_ = formatter_.make_unique_name("next_block");
      open_scope("");
      print_node(body);
      close_scope();
      write_line(next_block_label_ + ":;");
    } else {
      print_node(body);
    }
    --loop_depth_;
    close_scope();
  }

  /// Selects the nests to outline into functions, since LLVM's compile time is quadratic in the size of a function.
  void select_outlined_loops(const Block& block) {
    std::vector<const For*> nests;
    for (const Stmt& stmt : block) {
      for_each_block(stmt, [&](const Block& child_block) { select_outlined_loops(child_block); });
      const auto* loop = stmt.as<For>();
      if (block.size() > max_inline_nests && loop != nullptr && loop->kind != LoopKind::Threads &&
          contains<For>(loop->body) && find_assigned_outer_vars({stmt}).empty() && !compute_effects(stmt).has_return)
        nests.push_back(loop);
    }
    if (nests.size() > max_inline_nests) outlined_loops_.insert(nests.begin(), nests.end());
  }

  void print_node(const For& loop) override {
    if (outlined_loops_.contains(&loop)) {
      open_scope("if (![=, &poll_counter] () __attribute__((noinline))");
      StatementPrinter::print_node(loop);
      write_line("return true;");
      return close_scope("()) return false;");
    }
    if (loop.kind != LoopKind::Threads) return StatementPrinter::print_node(loop);
    const std::string index = formatter_.get_name(loop.index);
    const std::string end = bind_to_constant(loop.end, index + "_end");
    const std::string step = bind_to_constant(loop.step, index + "_step");
    const std::string begin = bind_to_constant(loop.begin, index + "_begin");
    const std::string iteration = formatter_.make_unique_name("iteration");
    const std::string iteration_end = formatter_.make_unique_name("iteration_end");
    const std::string task = formatter_.make_unique_name("task");
    open_scope(
        fmt::format("const auto {} = [=](i64 {}, i64 {}, kiln::Worker* worker)", task, iteration, iteration_end));
    print_function_body([&] {
      open_scope(fmt::format("for (; {0} < {1}; ++{0})", iteration, iteration_end));
      write_line(fmt::format("const i64 {} = {} + {} * {};", index, begin, iteration, step));
      print_loop_body(loop.body);
    });
    close_scope(";");
    write_line(fmt::format("if (!kiln::parallel_for(worker, kiln::count_trips({}, {}, {}), {}, {})) return false;",
                           begin, end, step, formatter_.format_expr(loop.cycles_per_iteration), task));
  }

  std::string format_return() override { return fmt::format("goto {};", next_block_label_); }

  std::string format_report_call(Site::Action action, const std::string& kind, const Message& message,
                                 const std::string& lane = "0") {
    std::vector<std::string> arguments = add_site(action, kind, message, lane);
    arguments.insert(arguments.begin(), "worker");
    return formatter_.format_call("report", arguments);
  }

  void print_node(const Assert& node) override {
    std::string condition = formatter_.format_operand(node.condition);
    std::string lane = "0";
    if (node.condition.is_tile()) {
      const std::string mask_name = formatter_.make_unique_name("condition");
      write_line(fmt::format("const auto {} = {};", mask_name, condition));
      condition = formatter_.format_call("all", {mask_name});
      lane = formatter_.format_call("find_first_false", {mask_name});
    }
    // An assertion without a kind reports nothing, because the runtime already knows why the launch stops.
    write_line(fmt::format(
        "if (!{}) [[unlikely]] return {};", condition,
        node.kind.empty() ? "false" : format_report_call(Site::Action::Fail, node.kind, node.message, lane)));
  }

  void print_node(const Print& node) override {
    write_line(fmt::format("if (!{}) return false;",
                           format_report_call(static_cast<Site::Action>(node.event), "", node.message)));
  }

  StorageSet unpacked_variables_, outlined_loops_;
  int next_word_index_ = 3;
  int loop_depth_ = 0;
  std::string next_block_label_;
};

}  // namespace

CppSource print_cpp(const Function& function) { return CppPrinter(function).print_function(); }

}  // namespace kiln::codegen
