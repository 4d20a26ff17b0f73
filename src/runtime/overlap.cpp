// Overlap is a bounded Diophantine problem: whether a sum of bounded multiples of the strides lies in an interval.
#include "runtime/overlap.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <functional>
#include <map>
#include <numeric>

namespace kiln::runtime {
namespace {

using std::int64_t;

/// Decides whether `stride * count + ...` lies in [low, high] for some choice of counts.
class StrideSum {
 public:
  StrideSum(int64_t low, int64_t high) : low_(low), high_(high) {}

  /// Adds the term `stride * count`, with `count` in [min_count, max_count].
  void add_term(int64_t stride, int64_t min_count, int64_t max_count) {
    const int64_t min_value = stride * (stride > 0 ? min_count : max_count);
    low_ -= min_value;
    high_ -= min_value;
    if (stride != 0 && max_count > min_count) counts_[std::abs(stride)] += max_count - min_count;
  }

  bool is_solvable() { return search_solution(counts_.begin(), low_, high_); }

 private:
  using Counts = std::map<int64_t, int64_t, std::greater<>>;

  bool search_solution(Counts::const_iterator term, int64_t low, int64_t high) {
    low = std::max<int64_t>(low, 0);
    if (high < 0 || term == counts_.end()) return low == 0 && high >= 0;
    if (--remaining_steps_ < 0) return true;
    const auto [stride, max_count] = *term++;
    int64_t divisor = stride;
    int64_t max_remaining_sum = 0;
    for (auto it = term; it != counts_.end(); ++it) {
      divisor = std::gcd(divisor, it->first);
      max_remaining_sum += it->first * it->second;
    }
    if (high / divisor * divisor < low) return false;
    for (int64_t count = std::min(max_count, high / stride); count >= 0 && (count * stride) + max_remaining_sum >= low;
         --count) {
      if (search_solution(term, low - (count * stride), high - (count * stride))) return true;
    }
    return false;
  }

  int64_t low_, high_;
  Counts counts_;
  int remaining_steps_ = 1'000'000;
};

int64_t get_base_address(const ArrayView& view) { return std::bit_cast<int64_t>(view.data); }

}  // namespace

bool is_same_view(const ArrayView& a, const ArrayView& b) {
  bool is_same = a.data == b.data && a.dtype == b.dtype && a.rank == b.rank;
  for (int axis = 0; is_same && axis < a.rank; ++axis) {
    is_same = a.shape[axis] == b.shape[axis] && (a.shape[axis] == 1 || a.strides[axis] == b.strides[axis]);
  }
  return is_same;
}

bool may_overlap(const ArrayView& a, const ArrayView& b) {
  if (!AddressRange(a).intersects(AddressRange(b))) return false;
  const int64_t distance = get_base_address(b) - get_base_address(a);
  StrideSum sum(distance - get_dtype_size(a.dtype) + 1, distance + get_dtype_size(b.dtype) - 1);
  for (int axis = 0; axis < a.rank; ++axis) sum.add_term(a.strides[axis], 0, a.shape[axis] - 1);
  for (int axis = 0; axis < b.rank; ++axis) sum.add_term(-b.strides[axis], 0, b.shape[axis] - 1);
  return sum.is_solvable();
}

bool may_self_overlap(const ArrayView& view) {
  if (view.is_row_major()) return false;
  // `first_axis` is the first axis along which the indices of the two elements differ.
  for (int first_axis = 0; first_axis < view.rank; ++first_axis) {
    if (view.shape[first_axis] == 1) continue;
    StrideSum sum(1 - get_dtype_size(view.dtype), get_dtype_size(view.dtype) - 1);
    for (int axis = first_axis; axis < view.rank; ++axis) {
      sum.add_term(view.strides[axis], axis == first_axis ? 1 : 1 - view.shape[axis], view.shape[axis] - 1);
    }
    if (sum.is_solvable()) return true;
  }
  return false;
}

}  // namespace kiln::runtime
