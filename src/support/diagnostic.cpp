#include "support/diagnostic.h"

#include <algorithm>

namespace kiln {
namespace {

bool is_utf8_leading_byte(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U; }

std::string render_remark(const Remark& remark, std::string_view severity, std::string_view suffix) {
  if (remark.file.empty()) return fmt::format("{}: {}{}", severity, remark.message, suffix);
  std::string indent;
  for (const char byte : remark.excerpt) {
    if (std::ssize(indent) + 1 >= remark.column) break;
    if (is_utf8_leading_byte(byte)) indent += byte == '\t' ? '\t' : ' ';
  }
  return fmt::format("{}:{}:{}: {}: {}{}\n    {}\n    {}^", remark.file, remark.line, remark.column, severity,
                     remark.message, suffix, remark.excerpt, indent);
}

}  // namespace

std::string Diagnostic::format_text() const {
  std::string text = render_remark(error, "error", fmt::format(" [{}]", kind));
  for (const Remark& note : notes) text += "\n" + render_remark(note, "note", "");
  return text;
}

SourceLoc make_source_loc(std::shared_ptr<const SourceFile> file, int line, int column) {
  const std::string& text = file->text;
  std::size_t line_start = 0;
  for (int current_line = file->first_line; current_line < line && line_start < text.size(); ++current_line)
    line_start = std::min(text.find('\n', line_start), text.size() - 1) + 1;
  const std::size_t offset = std::min(line_start + std::max(column, 1) - 1, text.size());
  return {std::move(file), offset};
}

SourceLoc get_original_loc(const SourceLoc& loc) {
  if (!loc.file || loc.file->origins.empty()) return loc;
  const std::size_t line = std::ranges::count(std::string_view(loc.file->text).substr(0, loc.offset), '\n');
  return line < loc.file->origins.size() ? loc.file->origins[line] : SourceLoc();
}

Remark make_remark(const SourceLoc& source_loc, std::string message) {
  const SourceLoc loc = get_original_loc(source_loc);
  Remark result;
  result.message = std::move(message);
  if (!loc.file) return result;
  const std::string_view text = loc.file->text;
  const std::string_view preceding_text = text.substr(0, loc.offset);
  const std::size_t line_start = preceding_text.rfind('\n') + 1;
  result.file = loc.file->name;
  result.line = loc.file->first_line + static_cast<int>(std::ranges::count(preceding_text, '\n'));
  result.column = 1 + static_cast<int>(std::ranges::count_if(preceding_text.substr(line_start), is_utf8_leading_byte));
  result.excerpt = text.substr(line_start, text.find_first_of("\r\n", line_start) - line_start);
  return result;
}

void throw_internal_error(std::string_view message) {
  throw_error<Error>({}, "internal", "{}; this is a bug in Kiln, please report it with the kernel source", message);
}

const char* get_error_class_name(const Error& error) {
  if (dynamic_cast<const CompileError*>(&error) != nullptr) return "CompileError";
  if (dynamic_cast<const ScheduleError*>(&error) != nullptr) return "ScheduleError";
  if (dynamic_cast<const LaunchError*>(&error) != nullptr) return "LaunchError";
  return dynamic_cast<const KernelError*>(&error) != nullptr ? "KernelError" : "Error";
}

std::string format_count(std::size_t count, std::string_view singular, std::string_view plural) {
  return fmt::format("{} {}", count, count == 1 ? singular : plural);
}

}  // namespace kiln
