#include "runtime/gpu/reports.h"

#include <algorithm>
#include <cstdio>
#include <thread>
#include <utility>

#include "runtime/gpu/driver.h"

namespace kiln::gpu {

using abi::Reports;

abi::Reporter ReportReader::register_module(Source source) {
  const std::scoped_lock lock(launch_mutex, sources_mutex_);
  if (reports_ == nullptr) {
    void* memory = nullptr;
    get_driver().allocate_on_host(&memory, sizeof(Reports), portable_and_mapped_flags);
    reports_ = new (memory) Reports{};
  }
  const bool traps = source.traps;
  if (traps && !has_trap_monitor_) std::thread(&ReportReader::monitor_traps, this).detach();
  has_trap_monitor_ |= traps;
  sources_.emplace(++last_module_id_, std::move(source));
  return {reports_, last_module_id_, traps ? 1 : 0};
}

void ReportReader::unregister_module(std::int64_t module) {
  const std::scoped_lock lock(launch_mutex, sources_mutex_);
  if (has_pending_reports()) {
    unregistered_modules_.push_back(module);
  } else {
    sources_.erase(module);
  }
}

bool ReportReader::has_pending_reports() const {
  const volatile Reports* reports = reports_;
  return reports != nullptr && (reports->has_error != 0 || reports->used != 0);
}

std::string ReportReader::format_record(const abi::Word* record) const {
  return sources_.at(record[abi::RecordModule]).sites.at(record[abi::RecordSite]).format(record + abi::RecordValues);
}

Diagnostic ReportReader::describe_error(const abi::Word* record) const {
  const Source& source = sources_.at(record[abi::RecordModule]);
  const runtime::Site& site = source.sites.at(record[abi::RecordSite]);
  if (!source.has_block_indices) return {site.kind, make_remark(site.loc, format_record(record))};
  const auto format_index = [&](int first_word, int divisor) {
    const auto [x, y, z] = std::tuple(record[first_word] / divisor, record[first_word + 1], record[first_word + 2]);
    return z != 0 ? fmt::format("({}, {}, {})", x, y, z) : y != 0 ? fmt::format("({}, {})", x, y) : fmt::to_string(x);
  };
  const std::string thread = source.has_threads ? fmt::format("thread {} of ", format_index(abi::RecordThread, 1)) : "";
  return {site.kind,
          make_remark(site.loc, format_record(record)),
          {make_remark({}, fmt::format("in {}block {}, in a launch since the last synchronisation", thread,
                                       format_index(abi::RecordBlock, source.cluster_size)))}};
}

void ReportReader::monitor_traps() {
  Reports& reports = *reports_;
  while (std::atomic_ref(reports.trap_recorded) == 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  const std::scoped_lock lock(sources_mutex_);
  Diagnostic diagnostic = describe_error(reports.trap);
  diagnostic.notes.push_back(make_remark(
      {},
      "the kernel writes to another library's array, so it trapped and CUDA cannot be used again in this process; "
      "under `kiln.Device(\"cuda\", check=True)` the launch raises `KernelError` instead"));
  set_trap_diagnostic(diagnostic);
  std::fprintf(stderr, "%s\n", diagnostic.format_text().c_str());
  std::fflush(stderr);
  std::atomic_ref(reports.trap_printed) = 1;
}

void ReportReader::deliver_reports(Host& host, const std::function<void()>& wait) {
  if (!has_pending_reports()) return;
  std::string text;
  std::optional<Diagnostic> failure;
  {
    const std::unique_lock lock(launch_mutex);
    wait();
    Reports& reports = *reports_;
    const auto used_words = static_cast<std::int64_t>(std::min<std::uint64_t>(reports.used, Reports::log_words));
    // A record that overflowed the log left zeros, which parse as empty records.
    for (std::int64_t start = 0; start + abi::RecordValues <= used_words;
         start += abi::RecordValues + reports.log[start + abi::RecordCount]) {
      if (reports.log[start + abi::RecordModule] != 0) text += format_record(reports.log + start);
    }
    if (reports.used > Reports::log_words)
      text += "[output truncated: a GPU buffers 8 MB of output between synchronisations]\n";
    if (reports.has_error != 0) failure = describe_error(reports.error);
    std::fill_n(reports.log, used_words, 0);
    std::tie(reports.has_error, reports.used) = std::pair(0, 0);
    const std::scoped_lock sources_lock(sources_mutex_);
    for (const std::int64_t module : std::exchange(unregistered_modules_, {})) sources_.erase(module);
  }
  if (!text.empty()) host.write(text);
  if (failure) throw KernelError(*std::move(failure));
}

}  // namespace kiln::gpu
