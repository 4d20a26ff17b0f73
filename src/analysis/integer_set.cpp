#include "analysis/integer_set.h"

#include <fmt/ranges.h>

#include <fmt/ranges.h>
#include <isl/ctx.h>
#include <isl/options.h>
#include <isl/point.h>
#include <isl/set.h>
#include <isl/val.h>

#include <memory>
#include <unordered_map>

namespace kiln::analysis {
namespace {

/// Limits one query to tens of milliseconds.
constexpr unsigned long max_isl_operations = 300'000;
constexpr std::size_t max_cached_results = 1000;

template <auto free>
struct IslDeleter {
  void operator()(auto* object) const { free(object); }
};
using IslSet = std::unique_ptr<isl_set, IslDeleter<isl_set_free>>;

std::string format_isl_set(const IntegerSet& set) {
  std::vector<std::string> names;
  for (int i = 0; i < set.variable_count; ++i) names.push_back(fmt::format("v{}", i));
  return fmt::format("{{ [{}] : true{}{} }}", fmt::join(names, ", "), set.constraints.empty() ? "" : " and ",
                     fmt::join(set.constraints, " and "));
}

/// Parses `text`. Returns null on an isl error, such as exceeding the operation limit.
IslSet parse_isl_set(const std::string& text) {
  thread_local const std::unique_ptr<isl_ctx, IslDeleter<isl_ctx_free>> context(isl_ctx_alloc());
  isl_options_set_on_error(context.get(), ISL_ON_ERROR_CONTINUE);
  isl_ctx_reset_error(context.get());
  isl_ctx_reset_operations(context.get());
  isl_ctx_set_max_operations(context.get(), max_isl_operations);
  return IslSet(isl_set_read_from_str(context.get(), text.c_str()));
}

}  // namespace

std::optional<bool> IntegerSet::is_empty() const {
  // Results are cached because successive passes query the same loops.
  thread_local std::unordered_map<std::string, isl_bool> result_cache;
  if (result_cache.size() > max_cached_results) result_cache.clear();
  const auto [entry, is_new] = result_cache.try_emplace(format_isl_set(*this));
  if (is_new) entry->second = isl_set_is_empty(parse_isl_set(entry->first).get());
  return entry->second == isl_bool_error ? std::nullopt : std::optional(entry->second == isl_bool_true);
}

std::optional<std::vector<std::int64_t>> IntegerSet::find_sample_point() const {
  IntegerSet nonnegative_set = *this;
  for (int i = 0; i < variable_count; ++i) nonnegative_set.constraints.push_back(fmt::format("v{} >= 0", i));
  isl_set* candidate_points = nonnegative_set.is_empty() == false
                                  ? isl_set_lexmin(parse_isl_set(format_isl_set(nonnegative_set)).release())
                                  : parse_isl_set(format_isl_set(*this)).release();
  const std::unique_ptr<isl_point, IslDeleter<isl_point_free>> point(isl_set_sample_point(candidate_points));
  if (isl_point_is_void(point.get()) != isl_bool_false) return std::nullopt;
  std::vector<std::int64_t> values;
  for (int i = 0; i < variable_count; ++i) {
    const std::unique_ptr<isl_val, IslDeleter<isl_val_free>> value(
        isl_point_get_coordinate_val(point.get(), isl_dim_set, i));
    values.push_back(isl_val_get_num_si(value.get()));
  }
  return values;
}

}  // namespace kiln::analysis
