// Shadow memory, which records the recent accesses to each byte for race detection.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <tuple>
#include <unordered_map>

namespace kiln::runtime {

enum class AccessKind : std::uint8_t { Write, Read, AtomicWrite, AtomicRead };

struct AccessRecord {
  std::uint64_t thread_id = 0;
  std::uint64_t time : 40 = 0;  ///< The logical time. Zero marks an empty record.
  std::uint64_t site : 24 = 0;
};

/// The happens-before relation of a checker.
class Ordering {
 public:
  virtual ~Ordering() = default;
  /// Returns whether `earlier_access` happens before the current access.
  [[nodiscard]] virtual bool happens_before(const AccessRecord& earlier_access) const = 0;
};

/// The checker's shadow memory: for each byte and each `AccessKind`, it stores up to two access records, the oldest and
/// the latest of a series of concurrent accesses. Two accesses conflict if neither happens before the other, at least
/// one writes, and at least one is not atomic. With no barrier between these accesses to one address:
///
///   threads 0, 1 and 2 read   =>   the Read records are {thread 0, thread 2}
///   thread 0 writes           =>   conflict with the read of thread 2
///
/// An access that conflicts with a dropped record almost always conflicts with a stored one, so few races are missed.
///
/// Invariants:
/// - Record 1 of a cell is empty unless record 0 of the same kind is set.
/// - All bytes of a cell have the same records. A page's `cell_bytes` is a power of two, which starts at 16 and
///   shrinks to the alignment of the narrowest access to that page.
class ShadowMemory {
 public:
  struct Conflict {
    AccessRecord record;
    AccessKind access_kind;
  };

  /// Records the access `current_access` to `bytes` bytes at `address`, and returns the first conflict with an earlier
  /// one. `is_silent_store` means that a write stores the value already there, so it conflicts with no non-atomic
  /// write.
  std::optional<Conflict> record_access(std::int64_t address, std::int64_t bytes, AccessKind access_kind,
                                        AccessRecord current_access, bool is_silent_store, const Ordering& ordering);
  [[nodiscard]] bool is_written(std::int64_t address, std::int64_t bytes);
  /// Calls `visit` on each record of `access_kind` in the range, which it may change.
  void visit_records(std::int64_t address, std::int64_t bytes, AccessKind access_kind,
                     const std::function<void(AccessRecord&)>& visit);
  void clear_range(std::int64_t address, std::int64_t bytes);

 private:
  static constexpr std::int64_t page_bytes = 4096;
  static constexpr int access_kind_count = 4;

  struct Page {
    std::int64_t cell_bytes = 16;
    /// Two record arrays per access kind, indexed by cell. Each array is allocated on first use.
    std::array<std::unique_ptr<AccessRecord[]>, std::size_t{2} * access_kind_count> slots;

    [[nodiscard]] AccessRecord get_record(AccessKind access_kind, int record_index, std::int64_t cell) const;
    void set_record(AccessKind access_kind, int record_index, std::int64_t cell, AccessRecord record);
    void split_cells(std::int64_t bytes);
    [[nodiscard]] std::optional<Conflict> find_conflict(std::int64_t cell, AccessKind access_kind, bool is_silent_store,
                                                        const Ordering& ordering) const;
  };

  Page& get_page(std::int64_t index) {
    auto& [cached_index, page] = recent_pages_[static_cast<std::uint64_t>(index) % recent_pages_.size()];
    if (page == nullptr || cached_index != index) std::tie(cached_index, page) = std::pair(index, &pages_[index]);
    return *page;
  }
  /// Calls `visit(page, cell)` for each cell of the range until it returns true. Returns whether any call did.
  template <class Visit>
  bool visit_cells(std::int64_t address, std::int64_t bytes, const Visit& visit);

  std::unordered_map<std::int64_t, Page> pages_;
  std::array<std::pair<std::int64_t, Page*>, 64> recent_pages_{};  ///< A direct-mapped cache of `pages_`.
};

}  // namespace kiln::runtime
