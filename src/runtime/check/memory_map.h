// The memory objects that a launch may access.
#pragma once

#include "runtime/native_arguments.h"
#include "runtime/thread_code.h"

namespace kiln::runtime {

/// The memory object that must contain an address.
struct MemoryRegion {
  Origin::Kind kind = Origin::Kind::Unknown;
  std::string_view name;
  std::int64_t begin = 0, end = 0;
  int element_bytes = 1;
  bool is_written = true;
  const ArrayView* view = nullptr;
  bool is_freed = false;

  [[nodiscard]] bool contains(abi::Word address) const { return begin <= address && address < end; }
  /// Returns a description such as "`tile[3]`".
  [[nodiscard]] std::string describe_address(abi::Word address) const;
};

class MemoryMap {
 public:
  MemoryMap(const ThreadCode& code, const Grid& grid, const NativeArguments& arguments);

  /// Returns the region of an access by `block` to `address`, which was derived from `origin` at `origin_address`.
  /// `access_bytes` stands in for an unknown element size.
  [[nodiscard]] MemoryRegion find_region(const abi::Block& block, const Origin& origin, abi::Word origin_address,
                                         abi::Word address, int access_bytes) const;
  /// Returns whether `address`, which is in no known region, may be valid memory that the kernel has a pointer to.
  [[nodiscard]] bool may_be_valid(const abi::Block& block, abi::Word address) const;

 private:
  [[nodiscard]] MemoryRegion get_origin_region(const Origin& origin, abi::Word address, int access_bytes) const;

  const ThreadCode& code_;
  const Grid& grid_;
  const NativeArguments& arguments_;
  std::vector<bool> is_written_;  ///< Per parameter: whether it is written, directly or through an alias.
};

}  // namespace kiln::runtime
