// CUDA's float and integer intrinsics. On the CPU, the fast forms are as accurate as the math library's.
#pragma once

#include "math_functions.h"

__KILN_DEVICE float __expf(float x) { return expf(x); }
__KILN_DEVICE float __exp10f(float x) { return exp10f(x); }
__KILN_DEVICE float __logf(float x) { return logf(x); }
__KILN_DEVICE float __log2f(float x) { return log2f(x); }
__KILN_DEVICE float __log10f(float x) { return log10f(x); }
__KILN_DEVICE float __sinf(float x) { return sinf(x); }
__KILN_DEVICE float __cosf(float x) { return cosf(x); }
__KILN_DEVICE float __tanf(float x) { return tanf(x); }
__KILN_DEVICE float __tanhf(float x) { return tanhf(x); }
__KILN_DEVICE float __powf(float x, float y) { return powf(x, y); }
__KILN_DEVICE void __sincosf(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
__KILN_DEVICE float __fdividef(float x, float y) { return x / y; }
__KILN_DEVICE float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
__KILN_DEVICE int __isnanf(float x) { return isnan(x); }
__KILN_DEVICE int __isinff(float x) { return isinf(x); }
__KILN_DEVICE int __finitef(float x) { return isfinite(x); }
__KILN_INTRINSIC int __isnan(double x) { return isnan(x); }
__KILN_INTRINSIC int __isinf(double x) { return isinf(x); }
__KILN_INTRINSIC int __finite(double x) { return isfinite(x); }
__KILN_INTRINSIC int __signbit(double x) { return signbit(x); }
__KILN_INTRINSIC int __signbitf(float x) { return signbit(x); }
__KILN_DEVICE float __frsqrt_rn(float x) { return float(rsqrt(double(x))); }
__KILN_DEVICE float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
__KILN_DEVICE double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

// These operations round once, and are never contracted into a multiply-add.
#define __KILN_ROUNDED(T, letter, name, symbol) \
  __KILN_DEVICE T __##letter##name##_rn(T x, T y) { _Pragma("clang fp contract(off)") return x symbol y; }
#define __KILN_ALL_ROUNDED(T, letter)                       \
  __KILN_ROUNDED(T, letter, add, +)                         \
  __KILN_ROUNDED(T, letter, sub, -)                         \
  __KILN_ROUNDED(T, letter, mul, *)                         \
  __KILN_ROUNDED(T, letter, div, /)                         \
  __KILN_DEVICE T __##letter##rcp_rn(T x) { return 1 / x; } \
  __KILN_DEVICE T __##letter##sqrt_rn(T x) { return sqrt(x); }
__KILN_ALL_ROUNDED(float, f)
__KILN_ALL_ROUNDED(double, d)

/// Converts the integral float `x` to `I`, saturating at the limits of `I`. Returns zero for NaN.
template <class I, class T>
__KILN_INLINE I __kiln_saturate(T x) {
  constexpr I min_value = I(-1) < 0 ? I(1ULL << ((8 * sizeof(I)) - 1)) : 0;
  constexpr I max_value = ~min_value;
  if (x >= T(max_value)) return max_value;
  return x >= T(min_value) ? I(x) : (x < 0 ? min_value : 0);
}

#define __KILN_CONVERSIONS(T, I, name)                                              \
  __KILN_DEVICE I __##T##2##name##_rn(T x) { return __kiln_saturate<I>(rint(x)); }  \
  __KILN_DEVICE I __##T##2##name##_rz(T x) { return __kiln_saturate<I>(trunc(x)); } \
  __KILN_DEVICE I __##T##2##name##_rd(T x) { return __kiln_saturate<I>(floor(x)); } \
  __KILN_DEVICE I __##T##2##name##_ru(T x) { return __kiln_saturate<I>(ceil(x)); }  \
  __KILN_DEVICE T __##name##2##T##_rn(I x) { return T(x); }
#define __KILN_ALL_CONVERSIONS(T)       \
  __KILN_CONVERSIONS(T, int, int)       \
  __KILN_CONVERSIONS(T, unsigned, uint) \
  __KILN_CONVERSIONS(T, long long, ll)  \
  __KILN_CONVERSIONS(T, unsigned long long, ull)
__KILN_ALL_CONVERSIONS(float)
__KILN_ALL_CONVERSIONS(double)
__KILN_DEVICE float __double2float_rn(double x) { return float(x); }

__KILN_DEVICE int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
__KILN_DEVICE unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
__KILN_DEVICE float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
__KILN_DEVICE float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
__KILN_DEVICE long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
__KILN_DEVICE double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
__KILN_DEVICE int __double2hiint(double x) { return int(__double_as_longlong(x) >> 32); }
__KILN_DEVICE int __double2loint(double x) { return int(__double_as_longlong(x)); }
__KILN_DEVICE unsigned long long __kiln_pack_words(unsigned low, unsigned high) { return (0ULL + high) << 32 | low; }
__KILN_DEVICE double __hiloint2double(int high, int low) {
  return __builtin_bit_cast(double, __kiln_pack_words(low, high));
}

__KILN_DEVICE int __popc(unsigned x) { return __builtin_popcount(x); }
__KILN_DEVICE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
__KILN_DEVICE int __clz(int x) { return __builtin_clzg(unsigned(x), 32); }
__KILN_DEVICE int __clzll(long long x) { return __builtin_clzg(0ULL + x, 64); }
__KILN_DEVICE int __ffs(int x) { return __builtin_ffs(x); }
__KILN_DEVICE int __ffsll(long long x) { return __builtin_ffsll(x); }
__KILN_DEVICE unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
__KILN_DEVICE unsigned long long __brevll(unsigned long long x) { return __builtin_bitreverse64(x); }
__KILN_DEVICE unsigned __umul24(unsigned x, unsigned y) { return (x & 0xFFFFFF) * (y & 0xFFFFFF); }
__KILN_DEVICE int __mul24(int x, int y) {
  return int(1L * (int(unsigned(x) << 8) >> 8) * (int(unsigned(y) << 8) >> 8));
}
__KILN_DEVICE int __mulhi(int x, int y) { return int(1L * x * y >> 32); }
__KILN_DEVICE unsigned __umulhi(unsigned x, unsigned y) { return 1UL * x * y >> 32; }
__KILN_DEVICE long long __mul64hi(long long x, long long y) { return (long long)(__int128(x) * y >> 64); }
__KILN_DEVICE unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return (unsigned __int128)x * y >> 64;
}
__KILN_DEVICE int __hadd(int x, int y) { return int((0L + x + y) >> 1); }
__KILN_DEVICE int __rhadd(int x, int y) { return int((1L + x + y) >> 1); }
__KILN_DEVICE unsigned __uhadd(unsigned x, unsigned y) { return (0UL + x + y) >> 1; }
__KILN_DEVICE unsigned __urhadd(unsigned x, unsigned y) { return (1UL + x + y) >> 1; }
__KILN_DEVICE unsigned __sad(int x, int y, unsigned z) { return z + max(x, y) - min(x, y); }
__KILN_DEVICE unsigned __usad(unsigned x, unsigned y, unsigned z) { return z + max(x, y) - min(x, y); }
__KILN_DEVICE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return __kiln_pack_words(low, high) << (shift & 31) >> 32;
}
__KILN_DEVICE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __kiln_pack_words(low, high) >> (shift & 31);
}

__KILN_INTRINSIC unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return __kiln_pack_words(low, high) << min(shift, 32U) >> 32;
}
__KILN_INTRINSIC unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return __kiln_pack_words(low, high) >> min(shift, 32U);
}

/// Returns the index of set bit number |offset| of `mask`, counting from bit `base` in the direction of `offset`.
__KILN_INTRINSIC unsigned __fns(unsigned mask, unsigned base, int offset) {
  if (offset == 0) return (mask >> base & 1) != 0 ? base : ~0U;
  for (unsigned index = base, count = 0; index < 32; index += offset < 0 ? -1 : 1) {
    count += mask >> index & 1;
    if (count == unsigned(abs(offset))) return index;
  }
  return ~0U;
}

__KILN_DEVICE unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i)
    result |= (__kiln_pack_words(low, high) >> (8 * (selector >> (4 * i) & 7)) & 0xFF) << (8 * i);
  return result;
}

#define __KILN_DP4A(T, Byte)                                                               \
  __KILN_DEVICE T __dp4a(T a, T b, T sum) {                                                \
    for (int i = 0; i < 32; i += 8) sum = T(0U + sum + ((Byte)(a >> i) * (Byte)(b >> i))); \
    return sum;                                                                            \
  }
__KILN_DP4A(int, signed char)
__KILN_DP4A(unsigned, unsigned char)

// Cache hints have no effect on the CPU.
#define __KILN_HINTED_LOAD(name)           \
  template <class T>                       \
  __KILN_DEVICE T name(const T* address) { \
    return *address;                       \
  }
#define __KILN_HINTED_STORE(name)                       \
  template <class T, class U>                           \
  __KILN_DEVICE void name(T* address, const U& value) { \
    *address = value;                                   \
  }
__KILN_HINTED_LOAD(__ldg)
__KILN_HINTED_LOAD(__ldca)
__KILN_HINTED_LOAD(__ldcg)
__KILN_HINTED_LOAD(__ldcs)
__KILN_HINTED_LOAD(__ldlu)
template <class T>
__KILN_DEVICE T __ldcv(const T* address) {
  // Each word is read again on every call.
  using Word = __type_pack_element<alignof(T) >= 4 ? 2 : alignof(T) / 2, char, short, int>;
  T value;
  for (size_t i = 0; i < sizeof(T) / sizeof(Word); ++i)
    reinterpret_cast<Word*>(&value)[i] = reinterpret_cast<const volatile Word*>(address)[i];
  return value;
}
__KILN_HINTED_STORE(__stwb)
__KILN_HINTED_STORE(__stcg)
__KILN_HINTED_STORE(__stcs)
__KILN_HINTED_STORE(__stwt)

[[noreturn]] __KILN_DEVICE void __trap() { __kiln_assertion_failed("__trap()"); }
__KILN_INTRINSIC void __brkpt() { __kiln_assertion_failed("__brkpt()"); }
__KILN_DEVICE void __nanosleep(unsigned /*nanoseconds*/) {}
using clock_t = long;
__KILN_DEVICE clock_t clock() { return __kiln_clock(); }
__KILN_DEVICE long long clock64() { return __kiln_clock(); }
