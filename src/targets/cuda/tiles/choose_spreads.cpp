// Products are spread first, and then the largest nests so that their accesses to arguments are coalesced. Every other
// nest follows the tiles that it shares with those, unless that would scatter its own accesses.
#include <algorithm>
#include <numeric>

#include "analysis/accesses.h"
#include "targets/cuda/tiles/products.h"

namespace kiln::cuda {
namespace {

using namespace ir;

constexpr int cache_line_bytes = 128;

/// A local buffer that a nest indexes by its own axes.
struct Match {
  Local* local;
  std::vector<const Axis*> axes;
  bool written;
};

/// What the nests of one shape have in common, since they are likely to hand tiles to each other.
struct Peers {
  std::map<Expr, int, ExprOrder> widths;  ///< By extent, the vectors that all their arguments allow.
  std::map<Expr, bool, ExprOrder> is_reduced;
};

class SpreadChooser {
 public:
  explicit SpreadChooser(Plan& plan) : plan_(plan) {
    for (PlacedNest& nest : plan.nests) {
      Peers& peers = peers_[nest.points()];
      for (const Axis& axis : nest.axes) peers.is_reduced[axis.extent] |= axis.is_reduced && !nest.is_product();
      for_each_contiguous(nest, plan.sizes, [&](const Access& access, bool, const Axis& axis) {
        if (!is_global(access)) return;
        int& width = peers.widths.try_emplace(axis.extent, gpu::vector_bytes).first->second;
        width = std::min(width, plan.widest(access, axis));
        touches_global_.insert(&nest);
      });
      for (const Match& match : matches(nest)) users_[match.local].push_back(&nest);
    }
  }

  void run() {
    std::vector<PlacedNest*> order;
    for (PlacedNest& nest : plan_.nests) order.push_back(&nest);
    std::ranges::stable_sort(order, std::greater(), [&](const PlacedNest* nest) {
      return std::tuple(nest->is_product(), nest->points(), touches_global_.contains(nest));
    });
    for (PlacedNest* nest : order) {
      for (; !nest->is_product() && !followers_.empty(); followers_.pop_front()) decide(*followers_.front());
      decide(*nest);
    }
  }

 private:
  [[nodiscard]] bool is_global(const Access& access) const {
    const Local* local = plan_.local(access.buffer);
    return local != nullptr ? local->among_blocks : plan_.sizes.is_argument(access.buffer);
  }

  /// The largest first.
  [[nodiscard]] std::vector<Match> matches(const Nest& nest) const {
    std::vector<Match> found;
    analysis::for_each_access(nest.body, [&](const Access& access, bool written) {
      if (auto axes = plan_.match(nest, access))
        found.push_back({plan_.local(access.buffer), *std::move(axes), written});
    });
    std::ranges::stable_sort(found, std::greater(),
                             [](const Match& match) { return std::pair(match.local->elements(), match.written); });
    return found;
  }

  void decide(PlacedNest& nest) {
    if (!decided_.insert(&nest).second) return;
    const std::vector<Match> tiles = matches(nest);
    if (nest.is_product()) {
      spread_product(plan_, nest);
    } else if (spread(nest, tiles, true); !is_coalesced(nest)) {
      spread(nest, tiles, false);
      if (!is_coalesced(nest)) spread(nest, tiles, true);
    }
    for (const Match& match : tiles) {
      if (match.local->is_settled || (match.local->layout && !match.written)) continue;
      match.local->layout = spreads_of(match.axes);
      match.local->is_settled = match.written;
      std::ranges::copy_if(users_[match.local], std::back_inserter(followers_), [&](const PlacedNest* user) {
        return !user->is_product() && user->points() <= match.local->elements();
      });
    }
  }

  void spread(Nest& nest, const std::vector<Match>& tiles, bool follows_all) {
    std::vector<bool> is_fixed(nest.axes.size());
    for (Axis& axis : nest.axes) axis.spread = {};
    for (const Match& match : tiles) {
      if (match.local->layout && (follows_all || (match.written && match.local->is_settled)))
        follow(nest, match, is_fixed);
    }
    const Axis* inner = innermost(nest);
    std::vector<int> bits = bits_in(plan_.copies_in(nest));
    if (inner != nullptr && !is_fixed[inner - nest.axes.data()])
      along_memory(nest, nest.axes[inner - nest.axes.data()], bits);
    const Peers& peers = peers_.at(nest.points());
    for (const int bit : bits) {
      Axis* best = nullptr;
      std::pair<double, bool> best_rank{1, false};
      for (Axis& axis : nest.axes) {
        const auto steps = [&](std::int64_t span) { return static_cast<double>(divide_up(axis.most, span)); };
        const std::pair rank(steps(2 * axis.spread.span()) / steps(axis.spread.span()),
                             peers.is_reduced.at(axis.extent));
        if (!is_fixed[&axis - nest.axes.data()] && rank < best_rank) std::tie(best, best_rank) = std::pair(&axis, rank);
      }
      if (best != nullptr) best->spread.bits.push_back(bit);
    }
  }

  void follow(Nest& nest, const Match& match, std::vector<bool>& is_fixed) const {
    const std::vector<Spread>& layout = *match.local->layout;
    const auto position = [&](std::size_t i) { return match.axes[i] - nest.axes.data(); };
    for (std::size_t i = 0; i < layout.size(); ++i) {
      if (match.axes[i] != nullptr && (is_fixed[position(i)] ? match.axes[i]->spread != layout[i]
                                                             : (layout[i].mask() & ~plan_.copies_in(nest)) != 0))
        return;
    }
    for (std::size_t i = 0; i < layout.size(); ++i) {
      if (match.axes[i] == nullptr) continue;
      nest.axes[position(i)].spread = layout[i];
      is_fixed[position(i)] = true;
    }
  }

  /// The axis along which most of the nest's traffic is contiguous.
  [[nodiscard]] const Axis* innermost(const Nest& nest) const {
    std::vector<int> votes(nest.axes.size());
    for_each_contiguous(nest, plan_.sizes, [&](const Access& access, bool written, const Axis& axis) {
      const bool is_whole = nest.axes_of(access).size() == nest.axes.size();
      votes[&axis - nest.axes.data()] += (is_global(access) ? 16 : 1) * (is_whole ? 4 : 1) + (written ? 1 : 0);
    });
    return votes.empty() ? nullptr : &nest.axes[votes.rend() - std::max_element(votes.rbegin(), votes.rend()) - 1];
  }

  /// Gives the axis vectors and the lanes. Takes the bits that it uses out of `bits`.
  void along_memory(const Nest& nest, Axis& axis, std::vector<int>& bits) const {
    const auto& widths = peers_.at(nest.points()).widths;
    const auto share = std::bit_ceil(static_cast<std::uint64_t>(divide_up(nest.points(), plan_.team.size())));
    if (widths.contains(axis.extent) && !nest.is_heavy())
      axis.spread.width = static_cast<int>(std::min<std::uint64_t>(widths.at(axis.extent), share));
    std::int64_t longest = unbounded;
    for_each_contiguous(nest, plan_.sizes, [&](const Access& access, bool, const Axis& other) {
      if (nest.part == LoopRole::AsyncCopy && is_global(access)) axis.spread.width = plan_.widest(access, axis);
      // Down the columns of a tile, vectors of more than a line would meet in the same banks.
      if (&other != &axis && !is_global(access) && axis.spread.width > 1 && nest.axes_of(access).size() > 1)
        longest = cache_line_bytes / get_dtype_size(access.buffer->dtype);
    });
    while (!bits.empty() && bits[0] < lane_bits && axis.spread.span() < std::min(axis.most, longest)) {
      axis.spread.bits.push_back(bits[0]);
      bits.erase(bits.begin());
    }
  }

  [[nodiscard]] bool is_coalesced(const Nest& nest) const {
    bool all = true;
    for_each_contiguous(nest, plan_.sizes, [&](const Access& access, bool, const Axis& axis) {
      const auto& bits = axis.spread.bits;
      const std::int64_t run = axis.spread.width
                               << (std::ranges::find_if(bits, [](int bit) { return bit >= lane_bits; }) - bits.begin());
      all &= !is_global(access) || nest.axes_of(access).size() < nest.axes.size() || run >= axis.most ||
             run * get_dtype_size(access.buffer->dtype) >= gpu::vector_bytes;
    });
    return all;
  }

  Plan& plan_;
  std::map<std::int64_t, Peers> peers_;
  std::unordered_map<const Local*, std::vector<PlacedNest*>> users_;
  std::unordered_set<const PlacedNest*> touches_global_, decided_;
  std::deque<PlacedNest*> followers_;
};

}  // namespace

void choose_spreads(Plan& plan) { SpreadChooser(plan).run(); }

}  // namespace kiln::cuda
