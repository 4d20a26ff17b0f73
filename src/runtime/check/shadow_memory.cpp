#include "runtime/check/shadow_memory.h"

#include <algorithm>
#include <bit>

namespace kiln::runtime {
namespace {

bool is_write(AccessKind access_kind) {
  return access_kind == AccessKind::Write || access_kind == AccessKind::AtomicWrite;
}
bool is_atomic(AccessKind access_kind) { return access_kind >= AccessKind::AtomicWrite; }

}  // namespace

AccessRecord ShadowMemory::Page::get_record(AccessKind access_kind, int record_index, std::int64_t cell) const {
  const auto& slot = slots[(2 * static_cast<int>(access_kind)) + record_index];
  return slot ? slot[cell] : AccessRecord();
}

void ShadowMemory::Page::set_record(AccessKind access_kind, int record_index, std::int64_t cell, AccessRecord record) {
  auto& slot = slots[(2 * static_cast<int>(access_kind)) + record_index];
  if (!slot && record.time != 0) slot = std::make_unique<AccessRecord[]>(page_bytes / cell_bytes);
  if (slot) slot[cell] = record;
}

void ShadowMemory::Page::split_cells(std::int64_t bytes) {
  for (auto& slot : slots) {
    if (!slot) continue;
    auto split_slot = std::make_unique<AccessRecord[]>(page_bytes / bytes);
    for (std::int64_t cell = 0; cell < page_bytes / bytes; ++cell) split_slot[cell] = slot[cell * bytes / cell_bytes];
    slot = std::move(split_slot);
  }
  cell_bytes = bytes;
}

std::optional<ShadowMemory::Conflict> ShadowMemory::Page::find_conflict(std::int64_t cell, AccessKind access_kind,
                                                                        bool is_silent_store,
                                                                        const Ordering& ordering) const {
  for (const AccessKind other_kind :
       {AccessKind::Write, AccessKind::Read, AccessKind::AtomicWrite, AccessKind::AtomicRead}) {
    const bool are_compatible = (!is_write(access_kind) && !is_write(other_kind)) ||
                                (is_atomic(access_kind) && is_atomic(other_kind)) ||
                                (is_silent_store && other_kind == AccessKind::Write);
    const AccessRecord oldest_record = are_compatible ? AccessRecord() : get_record(other_kind, 0, cell);
    if (oldest_record.time == 0) continue;
    const AccessRecord latest_record = get_record(other_kind, 1, cell);
    const bool races_with_oldest = !ordering.happens_before(oldest_record);
    const bool races_with_latest = latest_record.time != 0 && !ordering.happens_before(latest_record);
    // Two concurrent non-atomic writes that were both accepted stored the same value, so a read may follow either.
    const bool follows_either_write = other_kind == AccessKind::Write && !is_write(access_kind) &&
                                      latest_record.time != 0 && races_with_oldest != races_with_latest;
    if ((races_with_oldest || races_with_latest) && !follows_either_write)
      return Conflict{races_with_oldest ? oldest_record : latest_record, other_kind};
  }
  return std::nullopt;
}

template <class Visit>
bool ShadowMemory::visit_cells(std::int64_t address, std::int64_t bytes, const Visit& visit) {
  const std::int64_t alignment = (address | bytes) & -(address | bytes);
  for (const std::int64_t end = address + bytes; address < end;) {
    Page& page = get_page(address / page_bytes);
    if (alignment < page.cell_bytes) page.split_cells(alignment);
    if (visit(page, address % page_bytes >> std::countr_zero<std::uint64_t>(page.cell_bytes))) return true;
    address += page.cell_bytes;
  }
  return false;
}

std::optional<ShadowMemory::Conflict> ShadowMemory::record_access(std::int64_t address, std::int64_t bytes,
                                                                  AccessKind access_kind, AccessRecord current_access,
                                                                  bool is_silent_store, const Ordering& ordering) {
  std::optional<Conflict> conflict;
  visit_cells(address, bytes, [&](Page& page, std::int64_t cell) {
    conflict = page.find_conflict(cell, access_kind, is_silent_store, ordering);
    const AccessRecord oldest_record = page.get_record(access_kind, 0, cell);
    const bool keeps_oldest = oldest_record.time != 0 && !ordering.happens_before(oldest_record);
    page.set_record(access_kind, keeps_oldest ? 1 : 0, cell, current_access);
    if (!keeps_oldest && access_kind == AccessKind::Write && !is_silent_store)
      page.set_record(access_kind, 1, cell, {});
    return conflict.has_value();
  });
  return conflict;
}

bool ShadowMemory::is_written(std::int64_t address, std::int64_t bytes) {
  return !visit_cells(address, bytes, [](const Page& page, std::int64_t cell) {
    return page.get_record(AccessKind::Write, 0, cell).time == 0 &&
           page.get_record(AccessKind::AtomicWrite, 0, cell).time == 0;
  });
}

void ShadowMemory::visit_records(std::int64_t address, std::int64_t bytes, AccessKind access_kind,
                                 const std::function<void(AccessRecord&)>& visit) {
  visit_cells(address, bytes, [&](const Page& page, std::int64_t cell) {
    for (const int record_index : {0, 1}) {
      const auto& slot = page.slots[(2 * static_cast<int>(access_kind)) + record_index];
      if (slot && slot[cell].time != 0) visit(slot[cell]);
    }
    return false;
  });
}

void ShadowMemory::clear_range(std::int64_t address, std::int64_t bytes) {
  for (const std::int64_t end = address + bytes; address < end; address += page_bytes - (address % page_bytes)) {
    if (!pages_.contains(address / page_bytes)) continue;
    visit_cells(address, std::min(end - address, page_bytes - (address % page_bytes)),
                [](const Page& page, std::int64_t cell) {
                  for (const auto& slot : page.slots) {
                    if (slot) slot[cell] = {};
                  }
                  return false;
                });
  }
}

}  // namespace kiln::runtime
