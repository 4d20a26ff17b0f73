// The parts of <type_traits>, <limits>, <utility> and <algorithm> that kernels use, also available in `cuda::std`.
#pragma once

#include "math_functions.h"

#define __KILN_TRAIT(name)                     \
  template <class T>                           \
  struct name : bool_constant<__##name(T)> {}; \
  template <class T>                           \
  inline constexpr bool name##_v = name<T>::value;
#define __KILN_TRANSFORM(name, builtin) \
  template <class T>                    \
  struct name {                         \
    using type = builtin(T);            \
  };                                    \
  template <class T>                    \
  using name##_t = name<T>::type;

namespace std {

using nullptr_t = decltype(nullptr);

template <class T, T Value>
struct integral_constant {
  using value_type = T;
  static constexpr T value = Value;
  constexpr operator T() const { return Value; }
};
template <bool Value>
using bool_constant = integral_constant<bool, Value>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <bool, class T = void>
struct enable_if {};
template <class T>
struct enable_if<true, T> {
  using type = T;
};
template <bool Condition, class T = void>
using enable_if_t = enable_if<Condition, T>::type;

template <bool Condition, class Then, class Otherwise>
struct conditional {
  using type = __type_pack_element<Condition ? 0 : 1, Then, Otherwise>;
};
template <bool Condition, class Then, class Otherwise>
using conditional_t = conditional<Condition, Then, Otherwise>::type;

template <class A, class B>
struct is_same : bool_constant<__is_same(A, B)> {};
template <class A, class B>
inline constexpr bool is_same_v = __is_same(A, B);

__KILN_TRAIT(is_arithmetic)
__KILN_TRAIT(is_const)
__KILN_TRAIT(is_floating_point)
__KILN_TRAIT(is_integral)
__KILN_TRAIT(is_pointer)
__KILN_TRAIT(is_signed)
__KILN_TRAIT(is_unsigned)
__KILN_TRANSFORM(decay, __decay)
__KILN_TRANSFORM(make_signed, __make_signed)
__KILN_TRANSFORM(make_unsigned, __make_unsigned)
__KILN_TRANSFORM(remove_const, __remove_const)
__KILN_TRANSFORM(remove_cv, __remove_cv)
__KILN_TRANSFORM(remove_pointer, __remove_pointer)
__KILN_TRANSFORM(remove_reference, __remove_reference_t)

template <class T>
struct numeric_limits {
  static_assert(is_integral_v<T>, "this type has no numeric_limits");
  static constexpr bool is_integer = true, is_signed = is_signed_v<T>, has_infinity = false;
  static constexpr int digits = (8 * sizeof(T)) - is_signed;
  static constexpr T max() { return T(~0ULL >> (64 - digits)); }
  static constexpr T min() { return T(~max()); }
  static constexpr T lowest() { return min(); }
};

#define __KILN_FLOAT_LIMITS(T, prefix)                                               \
  template <>                                                                        \
  struct numeric_limits<T> {                                                         \
    static constexpr bool is_integer = false, is_signed = true, has_infinity = true; \
    static constexpr int digits = __##prefix##_MANT_DIG__;                           \
    static constexpr T max() { return __##prefix##_MAX__; }                          \
    static constexpr T min() { return __##prefix##_MIN__; }                          \
    static constexpr T lowest() { return -max(); }                                   \
    static constexpr T epsilon() { return __##prefix##_EPSILON__; }                  \
    static constexpr T denorm_min() { return __##prefix##_DENORM_MIN__; }            \
    static constexpr T infinity() { return INFINITY; }                               \
    static constexpr T quiet_NaN() { return NAN; }                                   \
  };
__KILN_FLOAT_LIMITS(float, FLT)
__KILN_FLOAT_LIMITS(double, DBL)

template <class T>
constexpr remove_reference_t<T>&& move(T&& value) {
  return static_cast<remove_reference_t<T>&&>(value);
}

template <class T>
constexpr T&& forward(remove_reference_t<T>& value) {
  return static_cast<T&&>(value);
}

template <class T>
constexpr void swap(T& a, T& b) {
  T temporary = static_cast<T&&>(a);
  a = static_cast<T&&>(b);
  b = static_cast<T&&>(temporary);
}

template <class T>
constexpr T min(const T& a, const T& b) {
  return b < a ? b : a;
}

template <class T>
constexpr T max(const T& a, const T& b) {
  return a < b ? b : a;
}

template <class T>
constexpr T clamp(const T& x, const T& low, const T& high) {
  return std::min(std::max(x, low), high);
}

template <class T>
class initializer_list {
 public:
  constexpr initializer_list() = default;
  constexpr const T* begin() const { return first_; }
  constexpr const T* end() const { return first_ + count_; }
  constexpr size_t size() const { return count_; }

 private:
  const T* first_ = nullptr;
  size_t count_ = 0;
};

template <class A, class B>
struct pair {
  A first;
  B second;
};

template <class A, class B>
constexpr pair<A, B> make_pair(A first, B second) {
  return {first, second};
}

template <class T, size_t N>
struct array {
  T elements[N];

  constexpr T& operator[](size_t i) { return elements[i]; }
  constexpr const T& operator[](size_t i) const { return elements[i]; }
  constexpr T* data() { return elements; }
  constexpr const T* data() const { return elements; }
  constexpr T* begin() { return elements; }
  constexpr const T* begin() const { return elements; }
  constexpr T* end() { return elements + N; }
  constexpr const T* end() const { return elements + N; }
  static constexpr size_t size() { return N; }
};

// Declared only for the signatures of host functions.
template <class T>
class vector;
class string;

}  // namespace std

namespace cuda {
namespace std = ::std;
}
