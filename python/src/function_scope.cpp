#include "function_scope.h"

#include <algorithm>

#include "constants.h"

namespace kiln::python {

FunctionScope::FunctionScope(nb::handle function)
    : function_(nb::borrow(function)), globals_(function.attr("__globals__")) {}

nb::object FunctionScope::read_object(const TrackedName& tracked) const {
  if (tracked.path.empty()) return tracked.object;
  nb::object object = tracked.cell.is_valid() ? nb::getattr(tracked.cell, "cell_contents", nb::handle())
                                              : nb::borrow(PyDict_GetItem(globals_.ptr(), tracked.names[0].ptr()));
  for (std::size_t i = 1; i < tracked.names.size() && object.is_valid(); ++i)
    object = nb::getattr(object, tracked.names[i], nb::handle());
  return object;
}

void FunctionScope::refresh_value(TrackedName& tracked) {
  nb::object object = read_object(tracked);
  const bool can_change_in_place = tracked.value && tracked.value->as<Constant::List>() != nullptr;
  if (object.is(tracked.object) && !can_change_in_place) return;
  std::optional<Constant> value = object.is_valid() ? std::optional(to_constant(object)) : std::nullopt;
  if (value != tracked.value) ++version_;
  tracked.value = std::move(value);
  tracked.object = std::move(object);
}

std::optional<Constant> FunctionScope::lookup(std::span<const std::string> path) {
  if (!function_.is_valid()) return std::nullopt;
  const auto existing = std::ranges::find_if(
      tracked_names_, [&](const TrackedName& tracked) { return std::ranges::equal(tracked.path, path); });
  if (existing != tracked_names_.end()) {
    TrackedName& tracked = *existing;
    refresh_value(tracked);
    return tracked.value;
  }
  TrackedName tracked{{path.begin(), path.end()}};
  for (const std::string& name : path) tracked.names.push_back(normalize_identifier(name));
  tracked.cell = nb::module_::import_("kiln._source").attr("find_closure_cell")(function_, tracked.names[0]);
  if (tracked.cell.is_none()) tracked.cell.reset();
  tracked.object = read_object(tracked);
  if (tracked.object.is_valid()) tracked.value = to_constant(tracked.object);
  return tracked_names_.emplace_back(std::move(tracked)).value;
}

std::uint64_t FunctionScope::get_version() {
  // Iterates by index, because `refresh_value` can run a Python property, during which another thread may append.
  // NOLINTNEXTLINE(modernize-loop-convert)
  for (std::size_t i = 0; i < tracked_names_.size(); ++i) refresh_value(tracked_names_[i]);
  return version_;
}

nb::object FunctionScope::find_entry(const char* getter_name, const std::string& key) const {
  if (!function_.is_valid()) return {};
  const nb::dict entries = nb::cast<nb::dict>(nb::module_::import_("kiln._source").attr(getter_name)(function_));
  const nb::str name = normalize_identifier(key);
  return entries.contains(name) ? nb::object(entries[name]) : nb::object();
}

std::optional<Constant> FunctionScope::get_annotation(const std::string& parameter) {
  const nb::object entry = find_entry("get_evaluated_annotations", parameter);
  return entry.is_valid() ? std::optional(to_constant(entry)) : std::nullopt;
}

std::optional<Constant> FunctionScope::get_default_value(const std::string& parameter) {
  if (const auto existing = std::ranges::find(tracked_names_, parameter, &TrackedName::parameter);
      existing != tracked_names_.end()) {
    TrackedName& tracked = *existing;
    refresh_value(tracked);
    return tracked.value;
  }
  nb::object entry = find_entry("get_defaults", parameter);
  if (!entry.is_valid()) return std::nullopt;
  Constant value = to_constant(entry);
  if (value.as<Constant::List>() != nullptr)
    tracked_names_.push_back({.object = std::move(entry), .value = value, .parameter = parameter});
  return value;
}

int FunctionScope::traverse(visitproc visit, void* arg) const {
  Py_VISIT(function_.ptr());
  Py_VISIT(globals_.ptr());
  for (const TrackedName& tracked : tracked_names_) {
    Py_VISIT(tracked.cell.ptr());
    Py_VISIT(tracked.object.ptr());
  }
  return 0;
}

void FunctionScope::clear() {
  ++version_;
  const std::deque<TrackedName> released = std::move(tracked_names_);
  tracked_names_.clear();
  function_.reset();
  globals_.reset();
}

}  // namespace kiln::python
