#include "driver/func_records.h"

#include "driver/argument_records.h"
#include "driver/func_state.h"
#include "ir/function_printer.h"
#include "ir/traverse.h"

namespace kiln {
namespace {

/// The largest alignment, in bytes, that generated code may depend on.
constexpr std::size_t max_assumed_alignment = 16;

Record save_program(const ir::Function& function) {
  ir::FunctionPrinter printer;
  Record record{{"text", printer.print_function(function)}, {"origins", Record::array()}, {"kinds", Record::array()}};
  for (const ir::PrintedLine& line : printer.lines) {
    if (!line.error_kind.empty()) record["kinds"].push_back({record["origins"].size(), line.error_kind});
    record["origins"].push_back(line.origin);
  }
  return record;
}

/// Restores the diagnostic kind of each check, which is lost when it is printed as an `assert`.
struct AssertKindRestorer final : ir::Rewriter {
  std::map<std::size_t, std::string> kind_by_line_end;

  void visit_stmt(const ir::Stmt& stmt, ir::Block& out) override {
    const auto* check = stmt.as<ir::Assert>();
    if (check == nullptr) return out.push_back(rebuild_node(stmt));
    const auto it = kind_by_line_end.find(stmt->loc.file ? stmt->loc.file->text.find('\n', stmt->loc.offset) : 0);
    out.emplace_back(
        ir::Assert{check->condition, check->message, it != kind_by_line_end.end() ? it->second : check->kind},
        stmt->loc);
  }
};

ir::Function load_program(const Record& record) {
  const auto file =
      std::make_shared<const SourceFile>(SourceFile{"<module>", record.at("text"), 1, record.at("origins")});
  const std::map<std::size_t, std::string> kinds = record.at("kinds");
  AssertKindRestorer restorer;
  for (std::size_t line = 0, end = file->text.find('\n'); end != std::string::npos;
       ++line, end = file->text.find('\n', end + 1)) {
    if (kinds.contains(line) && !kinds.at(line).empty()) restorer.kind_by_line_end[end] = kinds.at(line);
  }
  ir::Function function = parse_program(file);
  function.body = restorer.visit_block(function.body);
  return function;
}

Record save_sample(const Func& func) {
  Record sample = Record::array();
  for (const Argument& argument : func.get_sample_arguments().arguments) {
    Record& argument_record = sample.emplace_back();
    if (const auto* view = std::get_if<ArrayView>(&argument)) {
      argument_record = *view;
      argument_record["offset"] = std::bit_cast<std::uintptr_t>(view->data) % max_assumed_alignment;
    } else if (func.state().function.params[sample.size() - 1].as_scalar() != nullptr) {
      argument_record = std::get<Constant>(argument);
    }
  }
  return sample;
}

std::vector<Argument> load_sample(const Record& record) {
  std::vector<Argument> sample;
  for (const Record& argument_record : record) {
    if (argument_record.contains("shape")) {
      auto& view = std::get<ArrayView>(sample.emplace_back(argument_record.get<ArrayView>()));
      view.data =
          make_fake_address(sample.size(), argument_record.at("offset").get<std::size_t>() % max_assumed_alignment);
    } else {
      sample.emplace_back(argument_record.is_null() ? get_omitted_constant_marker() : argument_record.get<Constant>());
    }
  }
  return sample;
}

}  // namespace

Record save_func(const Func& func) {
  if (!func.state().saved_record.empty()) return decode_record(func.state().saved_record);
  const ir::Function& function = func.state().function;
  return {{"kind", "func"},
          {"program", save_program(function)},
          {"unscheduled", function.unscheduled_function ? save_program(*function.unscheduled_function) : Record()},
          {"sample", save_sample(func)}};
}

Func load_func(const Record& record) {
  const Record& unscheduled = record.at("unscheduled");
  const auto state = make_func_state(load_program(record.at("program")),
                                     unscheduled.is_null() ? std::nullopt : std::optional(load_program(unscheduled)));
  const std::vector<Argument> sample = load_sample(record.at("sample"));
  check_record(sample.empty() || sample.size() == state->parameters.size(),
               "the sample argument count differs from the parameter count");
  state->first_sample = state->make_sample(sample);
  state->saved_record = encode_record(record);
  return Func(state);
}

}  // namespace kiln
