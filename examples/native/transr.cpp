// TransR as a scalar loop nest, with a schedule that turns each relation's triples into one matmul.
#include <kiln/kiln.h>

#include <cmath>
#include <cstdio>
#include <random>

constexpr const char* source = R"(
def transr(heads, tails, kinds, entity, relation, projection, score):
    n, dim = heads.shape[0], entity.shape[1]
    projected = kiln.zeros((n, dim), "float32")
    for b in range(n):
        score[b] = 0
        for d in range(dim):
            for k in range(dim):
                projected[b, d] += (entity[heads[b], k] - entity[tails[b], k]) * projection[kinds[b], k, d]
            score[b] += kiln.abs(projected[b, d] + relation[kinds[b], d])
)";

template <class Distribution>
auto sample_values(std::int64_t count, Distribution distribution) {
  static std::mt19937 generator(std::random_device{}());
  std::vector<typename Distribution::result_type> values(count);
  for (auto& value : values) value = distribution(generator);
  return values;
}

int main() {
  constexpr std::int64_t triple_count = 4096;
  constexpr std::int64_t entity_count = 10000;
  constexpr std::int64_t relation_count = 51;
  constexpr std::int64_t dim = 512;
  const auto heads = sample_values(triple_count, std::uniform_int_distribution<std::int64_t>(0, entity_count - 1));
  const auto tails = sample_values(triple_count, std::uniform_int_distribution<std::int64_t>(0, entity_count - 1));
  const auto kinds = sample_values(triple_count, std::uniform_int_distribution<std::int64_t>(0, relation_count - 1));
  const auto entity = sample_values(entity_count * dim, std::normal_distribution<float>());
  const auto relation = sample_values(relation_count * dim, std::normal_distribution<float>());
  const auto projection = sample_values(relation_count * dim * dim, std::normal_distribution<float>());
  std::vector<float> score(triple_count);
  using View = kiln::ArrayView;
  const std::vector<kiln::Argument> arguments{View(heads.data(), {triple_count}),
                                              View(tails.data(), {triple_count}),
                                              View(kinds.data(), {triple_count}),
                                              View(entity.data(), {entity_count, dim}),
                                              View(relation.data(), {relation_count, dim}),
                                              View(projection.data(), {relation_count, dim, dim}),
                                              View(score.data(), {triple_count})};

  kiln::Schedule s(kiln::Kernel::parse({source}).specialize(arguments));
  const auto [groups, members] = s.group_by("b", "kinds[b]");
  s.as_matmul(members);
  s.vectorize("d");
  s.parallelize(groups, "cpu");
  const kiln::Func transr = s.func();
  const kiln::Timing timing = kiln::benchmark([&] { transr.launch({}, arguments); });

  for (std::int64_t b = 0; b < triple_count; b += 97) {
    double expected = 0;
    for (std::int64_t d = 0; d < dim; ++d) {
      double projected = relation[(kinds[b] * dim) + d];
      for (std::int64_t k = 0; k < dim; ++k)
        projected += (entity[(heads[b] * dim) + k] - entity[(tails[b] * dim) + k]) *
                     projection[(((kinds[b] * dim) + k) * dim) + d];
      expected += std::abs(projected);
    }
    if (!(std::abs((score[b] / expected) - 1) < 1e-4)) return std::puts("wrong TransR score"), 1;
  }
  std::printf("TransR, 4096 triples: correct, %.1f ms\n", 1e3 * timing.median);
}
