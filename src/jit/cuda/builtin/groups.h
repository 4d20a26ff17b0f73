// Cooperative groups: the grid, a block, a tile of a warp, and the coalesced lanes.
#pragma once

#include "warp_functions.h"

#pragma clang force_cuda_host_device begin
namespace cooperative_groups {

class thread_group;

struct thread_block {
  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return (((threadIdx.z * blockDim.y) + threadIdx.y) * blockDim.x) + threadIdx.x; }
  static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned size() { return num_threads(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }
};

struct grid_group {
  using Count = unsigned long long;
  static bool is_valid() { return true; }
  static void sync() { __kiln_sync_grid(); }
  static Count block_rank() { return (((Count(blockIdx.z) * gridDim.y) + blockIdx.y) * gridDim.x) + blockIdx.x; }
  static Count thread_rank() { return (block_rank() * thread_block::size()) + thread_block::thread_rank(); }
  static Count num_blocks() { return Count(gridDim.x) * gridDim.y * gridDim.z; }
  static Count num_threads() { return num_blocks() * thread_block::size(); }
  static Count size() { return num_threads(); }
  static dim3 block_index() { return blockIdx; }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
};

/// A subset of a warp's lanes, which `Self` defines with `members()`, `thread_rank()`, `size()` and `get_lane(rank)`.
template <class Self>
struct __warp_group {
  unsigned num_threads() const { return self().size(); }
  void sync() const { __syncwarp(self().members()); }
  int any(int vote) const { return __any_sync(self().members(), vote); }
  int all(int vote) const { return __all_sync(self().members(), vote); }
  unsigned ballot(int vote) const { return self().to_rank_mask(__ballot_sync(self().members(), vote)); }

  template <class T>
  T shfl(T value, unsigned rank) const {
    return __kiln_shuffle_value(self().members(), value, self().get_lane(rank % num_threads()));
  }
  template <class T>
  T shfl_up(T value, unsigned distance) const {
    const unsigned rank = self().thread_rank();
    return shfl(value, rank >= distance ? rank - distance : rank);
  }
  template <class T>
  T shfl_down(T value, unsigned distance) const {
    const unsigned rank = self().thread_rank();
    return shfl(value, rank + distance < num_threads() ? rank + distance : rank);
  }
  template <class T>
  unsigned match_any(T value) const {
    return self().to_rank_mask(__match_any_sync(self().members(), value));
  }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

template <unsigned Size, class Parent = void>
struct thread_block_tile : __warp_group<thread_block_tile<Size, Parent>> {
  static_assert((Size & (Size - 1)) == 0, "the size of a tile must be a power of two, at most 512");

  template <class Group>
  thread_block_tile(const Group& parent, int /*partition*/)
      : rank_(parent.thread_rank() / Size), count_((parent.size() + Size - 1) / Size) {}
  template <class Other>
  thread_block_tile(const thread_block_tile<Size, Other>& other)
      : rank_(other.meta_group_rank()), count_(other.meta_group_size()) {}

  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
  static unsigned thread_rank() { return __kiln_lane() % Size; }
  unsigned meta_group_rank() const { return rank_; }
  unsigned meta_group_size() const { return count_; }
  template <class T>
  T shfl_xor(T value, unsigned lane_mask) const {
    return this->shfl(value, thread_rank() ^ lane_mask);
  }

  static unsigned get_lane(unsigned rank) { return Size == 32 ? rank : (__kiln_lane() & -Size) + rank; }
  static unsigned members() { return ~0U >> (32 - Size) << get_lane(0); }
  static unsigned to_rank_mask(unsigned lanes) { return lanes >> get_lane(0); }

 private:
  unsigned rank_, count_;
};

struct coalesced_group : __warp_group<coalesced_group> {
  explicit coalesced_group(unsigned lanes) : members_(lanes) {}

  unsigned size() const { return __popc(members_); }
  unsigned thread_rank() const { return __popc(members_ & ((1U << __kiln_lane()) - 1)); }
  unsigned members() const { return members_; }

  unsigned get_lane(unsigned rank) const {
    unsigned lane = 0;
    for (unsigned step = 16; step > 0; step /= 2)
      lane += __popc(members_ & ((1U << (lane + step)) - 1)) <= rank ? step : 0;
    return lane;
  }

  unsigned to_rank_mask(unsigned lanes) const {
    unsigned ranks = 0;
    for (unsigned rank = 0; rank < size(); ++rank) ranks |= (lanes >> get_lane(rank) & 1) << rank;
    return ranks;
  }

 private:
  unsigned members_;
};

/// A type-erased group: either a block or a subset of a warp's lanes.
class thread_group {
 public:
  thread_group(thread_block /*block*/) : rank_(thread_block::thread_rank()), size_(thread_block::size()) {}
  template <class Self>
  thread_group(const __warp_group<Self>& lanes)
      : members_(static_cast<const Self&>(lanes).members()),
        rank_(static_cast<const Self&>(lanes).thread_rank()),
        size_(lanes.num_threads()),
        is_block_(false) {}
  thread_group(const thread_group& parent, unsigned size)
      : members_(~0U >> (32 - size) << (__kiln_lane() & -size)),
        rank_(parent.thread_rank() % size),
        size_(size),
        is_block_(false) {}

  void sync() const { is_block_ ? __syncthreads() : __syncwarp(members_); }
  unsigned thread_rank() const { return rank_; }
  unsigned size() const { return size_; }
  unsigned num_threads() const { return size_; }

 private:
  unsigned members_ = 0, rank_, size_;
  bool is_block_ = true;
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
inline coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }
inline thread_group tiled_partition(const thread_group& parent, unsigned size) { return {parent, size}; }

template <unsigned Size, class Parent>
thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  return {parent, 0};
}

inline thread_block_tile<1> this_thread() { return {thread_block(), 0}; }

template <class Group, class Function, class... Arguments>
void invoke_one(const Group& group, Function&& function, Arguments&&... arguments) {
  if (group.thread_rank() == 0) function(static_cast<Arguments&&>(arguments)...);
}

template <class Group, class Label>
coalesced_group labeled_partition(const Group& parent, Label label) {
  return coalesced_group(__match_any_sync(parent.members(), label));
}

template <class Group>
coalesced_group binary_partition(const Group& parent, bool label) {
  return labeled_partition(parent, int(label));
}

template <class Group>
void sync(const Group& group) {
  group.sync();
}

/// Copies `bytes` bytes with the threads of `group`. The copy is complete after `wait(group)`.
template <class Group, class T, class Size>
void memcpy_async(const Group& group, T* destination, const T* source, const Size& bytes) {
  for (size_t i = group.thread_rank(); i < size_t(bytes); i += group.size())
    ((char*)destination)[i] = ((const char*)source)[i];
}

template <class Group, class T>
void memcpy_async(const Group& group, T* destination, size_t destination_count, const T* source, size_t source_count) {
  memcpy_async(group, destination, source, min(destination_count, source_count) * sizeof(T));
}

template <class Group>
void wait(const Group& group) {
  group.sync();
}

template <unsigned PendingCount, class Group>
void wait_prior(const Group& group) {
  group.sync();
}

}  // namespace cooperative_groups
#pragma clang force_cuda_host_device end
