#include "runtime/check/loop_checker.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/check/report_format.h"

namespace kiln::runtime {

using Action = Site::Action;

bool LoopChecker::OpenLoop::is_in_earlier_iteration(const AccessRecord& earlier_access) const {
  return !iterations.empty() && iterations.front().start_time <= earlier_access.time &&
         earlier_access.time < iterations.back().start_time;
}

std::string LoopChecker::OpenLoop::describe_iteration(std::uint64_t time) const {
  const auto& index = std::prev(std::ranges::upper_bound(iterations, time, {}, &Iteration::start_time))->index;
  if (!site->text[0].empty()) return fmt::format("iteration {} = {}", site->text[0], index[0]);
  return site->values.size() == 1 ? fmt::format("block {}", index[0])
                                  : fmt::format("block ({})", fmt::join(index, ", "));
}

bool LoopChecker::happens_before(const AccessRecord& earlier_access) const {
  return std::ranges::none_of(loops_,
                              [&](const OpenLoop& loop) { return loop.is_in_earlier_iteration(earlier_access); });
}

void LoopChecker::observe(const Site& site, const abi::Word* values) {
  if (site.action == Action::EnterLoop) {
    loops_.emplace_back();
  } else if (site.action == Action::LeaveLoop) {
    loops_.pop_back();
  } else if (site.action == Action::Iteration) {
    // The previous block may have returned from inside its loops, which leaves them open.
    if (site.text[0].empty()) loops_.resize(1);
    loops_.back().site = &site;
    std::copy_n(values, site.values.size(), loops_.back().iterations.emplace_back(Iteration{++time_}).index.begin());
  } else {
    check_access(site, values);
  }
}

void LoopChecker::check_access(const Site& site, const abi::Word* values) {
  const int bytes = get_dtype_size(site.values[0].dtype);
  const AccessKind access_kind = site.action == Action::Write  ? AccessKind::Write
                                 : site.action == Action::Read ? AccessKind::Read
                                                               : AccessKind::AtomicWrite;
  const bool is_silent_store =
      access_kind == AccessKind::Write && std::memcmp(std::bit_cast<const void*>(values[0]), &values[1], bytes) == 0;
  const auto conflict =
      shadow_.record_access(values[0], bytes, access_kind,
                            {0, time_, static_cast<std::uint64_t>(&site - sites_.data())}, is_silent_store, *this);
  if (!conflict) return;
  const OpenLoop& loop = *std::ranges::find_if(
      loops_, [&](const OpenLoop& open_loop) { return open_loop.is_in_earlier_iteration(conflict->record); });
  const std::string other_iteration = loop.describe_iteration(conflict->record.time);
  const std::string element =
      fmt::format("{}[{}]", site.text[0], fmt::join(values + 2, values + site.values.size(), ", "));
  throw KernelError(Diagnostic{
      "data-race",
      make_remark(site.loc, fmt::format("{} {} `{}`, in a race with {}", loop.describe_iteration(time_),
                                        get_access_verb(access_kind), element, other_iteration)),
      {make_remark(
          sites_[conflict->record.site].loc,
          fmt::format("{} {} it here, and {}", other_iteration, get_access_verb(conflict->access_kind),
                      &loop == loops_.data() ? "blocks run in any order"
                                             : "the iterations of a `parallel=True` loop may run concurrently"))}});
}

}  // namespace kiln::runtime
