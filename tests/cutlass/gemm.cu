// Runs one of CUTLASS's float16 GEMMs, and compares it with plain loops. A_ORDER and B_ORDER are RowMajor or ColumnMajor.
// With CLUSTER defined, it is the warp-specialised kernel for sm_90, whose TILE_K selects the swizzle.
#include <cutlass/half.h>

#include <cstdio>
#include <random>

using Half = cutlass::half_t;
constexpr int m = 200, n = 136, k = 328;

#ifdef CLUSTER

#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using namespace cutlass::layout;
using Tile = cute::Shape<cute::_128, cute::Int<TILE_N>, cute::Int<TILE_K>>;
using Cluster = cute::Shape<cute::Int<CLUSTER>, cute::_1, cute::_1>;
using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float,
    void, RowMajor, 8, Half, RowMajor, 8, cutlass::epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Half, A_ORDER, 8, Half, B_ORDER, 8, float, Tile, Cluster,
    cutlass::gemm::collective::StageCount<3>, cutlass::gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
using Kernel = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int>, Mainloop, Epilogue>;

template <class Stride>
Stride make_stride(int pitch) {
  Stride stride{};
  cute::get<cute::is_static_v<cute::tuple_element_t<0, Stride>> ? 1 : 0>(stride) = pitch;
  return stride;
}

cutlass::Status run_gemm(Half* a, int a_pitch, Half* b, int b_pitch, Half* c) {
  return cutlass::gemm::device::GemmUniversalAdapter<Kernel>()(
      {cutlass::gemm::GemmUniversalMode::kGemm,
       {m, n, k},
       {a, make_stride<Kernel::StrideA>(a_pitch), b, make_stride<Kernel::StrideB>(b_pitch)},
       {{1, 0}, nullptr, {}, c, make_stride<Kernel::StrideD>(n)}});
}

#else

#include <cutlass/gemm/device/gemm.h>

using namespace cutlass::layout;
using cutlass::gemm::GemmShape;

cutlass::Status run_gemm(Half* a, int a_pitch, Half* b, int b_pitch, Half* c) {
  using Gemm = cutlass::gemm::device::Gemm<Half, A_ORDER, Half, B_ORDER, Half, RowMajor, float, cutlass::arch::OpClassTensorOp,
                                           cutlass::arch::Sm80, GemmShape<128, 64, 32>, GemmShape<64, 32, 32>>;
  return Gemm()({{m, n, k}, {a, a_pitch}, {b, b_pitch}, {c, n}, {c, n}, {1, 0}});
}

#endif

int main() {
  Half *a, *b, *c;
  std::minstd_rand random;
  for (const auto [matrix, count] : {std::pair(&a, m * k), {&b, k * n}, {&c, m * n}}) {
    cudaMallocManaged(matrix, count * sizeof(Half));
    for (int i = 0; i < count; ++i) (*matrix)[i] = Half(int(random() % 7) - 3);
  }
  const A_ORDER a_layout = A_ORDER::packed({m, k});
  const B_ORDER b_layout = B_ORDER::packed({k, n});
  if (run_gemm(a, a_layout.stride(0), b, b_layout.stride(0), c) != cutlass::Status::kSuccess || cudaDeviceSynchronize() != cudaSuccess) return 2;
  int mismatch_count = 0;
  for (int i = 0; i < m * n; ++i) {
    float sum = 0;
    for (int j = 0; j < k; ++j) sum += float(a[a_layout({i / n, j})]) * float(b[b_layout({j, i % n})]);
    mismatch_count += sum != float(c[i]);
  }
  printf("%d mismatches\n", mismatch_count);
  cudaDeviceReset();
}
