#include "kiln/c_api.h"

#include <gmock/gmock.h>

#include <array>
#include <filesystem>
#include <numeric>

namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class CApi : public testing::Test {
 protected:
  ~CApi() override {
    for (kiln_object* object : objects_) kiln_release(object);
  }

  kiln_object* track_object(kiln_object* object) { return objects_.emplace_back(object); }

  std::vector<kiln_object*> make_shape(std::initializer_list<std::int64_t> extents) {
    std::vector<kiln_object*> terms;
    for (const std::int64_t extent : extents) terms.push_back(track_object(kiln_integer(extent)));
    return terms;
  }

  std::array<float, 6> values_{1, 2, 3, 4, 5, 6};
  std::array<float, 2> sums_{};
  const std::array<std::int64_t, 2> extents_{2, 3};
  const kiln_array x_{values_.data(), KILN_FLOAT32, 2, extents_.data()};
  const kiln_array y_{sums_.data(), KILN_FLOAT32, 1, extents_.data()};

 private:
  std::vector<kiln_object*> objects_;
};

TEST_F(CApi, SavesAndLoadsKernel) {
  const kiln_argument arguments[] = {
      {KILN_ARRAY, &x_}, {KILN_ARRAY, &y_}, {KILN_CONSTANT, "[0, 2]"}, {KILN_REAL, nullptr, 0, 0.5}};
  kiln_object* kernel = track_object(
      kiln_parse("def f(x, y, at: kiln.ConstExpr, k): y[:] = k * (x[:, at[0]] + x[:, at[1]])", nullptr, "f"));
  kiln_object* func = track_object(kiln_specialize(kernel, arguments, 4));
  EXPECT_THAT(kiln_text(func, "cuda"), HasSubstr("__global__"));
  const std::string path = std::filesystem::path(testing::TempDir()) / "c_api.kiln";
  ASSERT_EQ(kiln_save(track_object(kiln_build(&func, 1, "cpu")), path.c_str()), KILN_OK) << kiln_last_error();
  EXPECT_EQ(kiln_launch(track_object(kiln_get_kernel(track_object(kiln_load(path.c_str(), nullptr)), "f")), nullptr,
                        arguments, 4),
            KILN_OK);
  EXPECT_THAT(sums_, ElementsAre(2, 5));
  std::filesystem::remove(path);
}

TEST_F(CApi, LinksCudaAndUsesDeviceMemory) {
  kiln_object* objects[] = {
      track_object(kiln_compile_cuda(
          "struct P { float a, b; }; __device__ float f(int);"
          "__global__ void k(float* y, P p, int n) { y[threadIdx.x] = p.a * f(n + threadIdx.x) + p.b; }",
          nullptr, 1)),
      track_object(kiln_compile_cuda("__device__ float f(int x) { return x * x; }", "f.cu", 0))};
  kiln_array memory = y_;
  track_object(kiln_allocate(track_object(kiln_device("cpu", 0)), &memory));
  const float pair[] = {2, 1};
  const kiln_argument arguments[] = {
      {KILN_ARRAY, &memory}, {KILN_STRUCT, pair, sizeof(pair)}, {KILN_INTEGER, nullptr, 3}};
  const kiln_grid grid{{1, 1, 1}, {2, 1, 1}};
  ASSERT_EQ(kiln_launch(track_object(kiln_get_kernel(track_object(kiln_link(objects, 2)), "k")), &grid, arguments, 3),
            KILN_OK)
      << kiln_last_error();
  ASSERT_EQ(kiln_copy(&y_, &memory), KILN_OK);
  EXPECT_THAT(sums_, ElementsAre(19, 33));
}

TEST_F(CApi, BuildsReductionFromTensorExpression) {
  kiln_object* extents[] = {track_object(kiln_extent("n")), track_object(kiln_integer(3))};
  kiln_object* x = track_object(kiln_placeholder(extents, 2, KILN_FLOAT32, "x"));
  kiln_object* context[] = {x, track_object(kiln_reduce_axis(extents[1], "k")), track_object(kiln_real(0.5))};
  const kiln_formula half_sum = [](kiln_object* const* indices, void* user_data) {
    auto* const* captures = static_cast<kiln_object**>(user_data);
    kiln_object* operands[] = {kiln_element(captures[0], std::array{indices[0], captures[1]}.data(), 2), captures[2]};
    kiln_object* product = kiln_evaluate("*", operands, 2);
    kiln_object* sum = kiln_reduce("sum", product, &captures[1], 1);
    kiln_release(product);
    kiln_release(operands[0]);
    return sum;
  };
  kiln_object* tensors[] = {x, track_object(kiln_compute(extents, 1, half_sum, static_cast<void*>(context), "y"))};
  kiln_object* func = track_object(
      kiln_schedule(track_object(kiln_func(tensors, 2, "f")), "s.parallelize(y.axis[0]); s.unroll('k')", tensors, 2));
  const kiln_argument arguments[] = {{KILN_ARRAY, &x_}, {KILN_ARRAY, &y_}};
  ASSERT_EQ(kiln_launch(func, nullptr, arguments, 2), KILN_OK) << kiln_last_error();
  EXPECT_THAT(sums_, ElementsAre(3, 7.5));
}

TEST_F(CApi, CountsPaddedLoadOnVta) {
  kiln_object* x = track_object(kiln_placeholder(make_shape({1, 1, 1, 16}).data(), 4, KILN_INT32, "x"));
  const std::array<std::int64_t, 4> pad_before{0, 1};
  const std::array<std::int64_t, 4> pad_after{};
  kiln_object* padded = track_object(kiln_pad(x, pad_before.data(), pad_after.data(), "padded"));
  const kiln_formula cast_to_int8 = [](kiln_object* const* indices, void* source) {
    kiln_object* element = kiln_element(static_cast<kiln_object*>(source), indices, 4);
    kiln_object* int8_element = kiln_evaluate("int8", &element, 1);
    kiln_release(element);
    return int8_element;
  };
  kiln_object* tensors[] = {
      x, track_object(kiln_compute(make_shape({1, 2, 1, 16}).data(), 4, cast_to_int8, padded, "y")), padded};
  kiln_object* func = track_object(kiln_schedule(
      track_object(kiln_func(tensors, 2, "f")),
      "s.set_scope(padded, 'acc')\ns.pragma(padded.axis[0], 'dma_copy')\ns.pragma(y.axis[0], 'dma_copy')", tensors, 3));

  std::array<std::int32_t, 16> input{};
  std::array<std::int8_t, 32> output{9};
  std::iota(input.begin(), input.end(), 1);
  const std::int64_t extents[][4] = {{1, 1, 1, 16}, {1, 2, 1, 16}};
  const kiln_array arrays[] = {{input.data(), KILN_INT32, 4, extents[0]}, {output.data(), KILN_INT8, 4, extents[1]}};
  const kiln_argument arguments[] = {{KILN_ARRAY, &arrays[0]}, {KILN_ARRAY, &arrays[1]}};
  kiln_object* device = track_object(kiln_device("vta-sim", 0));
  kiln_enter(device);
  EXPECT_EQ(kiln_launch(func, nullptr, arguments, 2), KILN_OK) << kiln_last_error();
  kiln_exit();
  std::int64_t loaded_bytes = 0;
  kiln_statistic(device, "acc_load_nbytes", &loaded_bytes);
  EXPECT_THAT((std::array<std::int64_t, 3>{loaded_bytes, output[0], output[31]}), ElementsAre(64, 0, 16));
}

TEST_F(CApi, ReturnsStatusPerErrorKindAndKeepsFirstError) {
  const kiln_argument arguments[] = {{KILN_ARRAY, &y_}, {KILN_INTEGER, nullptr, 2}};
  EXPECT_EQ(
      kiln_launch(track_object(kiln_specialize(track_object(kiln_parse("def f(", "bad.py", nullptr)), arguments, 2)),
                  nullptr, arguments, 2),
      KILN_COMPILE_ERROR);
  EXPECT_THAT(kiln_last_error(), HasSubstr("bad.py:1:"));
  kiln_object* kernel = track_object(kiln_parse("def f(y, i): y[i] = 1", nullptr, nullptr));
  EXPECT_EQ(kiln_launch(kernel, nullptr, arguments, 2), KILN_KERNEL_ERROR);
  EXPECT_EQ(kiln_launch(kernel, nullptr, nullptr, 2), KILN_LAUNCH_ERROR);
  EXPECT_EQ(kiln_enter(kernel), KILN_LAUNCH_ERROR);
  EXPECT_EQ(kiln_parse(nullptr, nullptr, nullptr), nullptr);
  for (const kiln_array& invalid_array :
       {kiln_array{nullptr, KILN_FLOAT32, 1, extents_.data()}, kiln_array{sums_.data(), 99, 0},
        kiln_array{sums_.data(), KILN_FLOAT32, -1}, kiln_array{sums_.data(), KILN_FLOAT32, 1}})
    EXPECT_EQ(kiln_copy(&invalid_array, &y_), KILN_LAUNCH_ERROR);
}

}  // namespace
