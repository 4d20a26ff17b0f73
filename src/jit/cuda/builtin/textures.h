// Texture and surface objects. On the CPU, the handle of either is the address of a `__kiln_image`. Sampling follows
// the appendix "Texture Fetching" of CUDA's programming guide.
#pragma once

#include "float16.h"
#include "image.h"

using cudaTextureObject_t = unsigned long long;
using cudaSurfaceObject_t = unsigned long long;

/// The channels of a texel as 32-bit integers or floats.
struct __kiln_texel {
  unsigned channels[4];
};

/// Returns the texel at `x`, `y` and `z`, or the border color if that is outside `image`.
__KILN_INTRINSIC __kiln_texel __kiln_load_texel(const __kiln_image& image, int x, int y, int z) {
  __kiln_texel texel{};
  const bool is_inside =
      x >= 0 && x < image.extents[0] && y >= 0 && y < image.extents[1] && z >= 0 && z < image.extents[2];
  const bool is_float = image.channel_kind == __kiln_image::Float;
  const int unused_bits = 32 - (8 * image.channel_bytes);
  for (int i = 0; i < 4; ++i) {
    if (i >= image.channel_count) continue;
    if (!is_inside) {
      const float border = image.border_color[i];
      texel.channels[i] = is_float || image.has_normalized_values ? __float_as_uint(border) : int(border);
      continue;
    }
    const char* address = image.data + (((size_t(z) * image.extents[1]) + y) * image.row_bytes) +
                          (((size_t(x) * image.channel_count) + i) * image.channel_bytes);
    unsigned bits = image.channel_bytes == 4   ? *reinterpret_cast<const unsigned*>(address)
                    : image.channel_bytes == 2 ? *reinterpret_cast<const unsigned short*>(address)
                                               : *reinterpret_cast<const unsigned char*>(address);
    const bool is_signed = image.channel_kind == __kiln_image::Signed;
    if (is_signed) bits = int(bits << unused_bits) >> unused_bits;
    if (is_float && image.channel_bytes == 2) bits = __float_as_uint(__kiln_from_float16(bits));
    if (!is_float && image.has_normalized_values)
      bits = __float_as_uint(fmaxf(float(int(bits)) / float(~0U >> (unused_bits + is_signed)), -1));
    texel.channels[i] = bits;
  }
  return texel;
}

/// Applies the address mode of `axis` to the texel `index`. Wrapping and mirroring need normalized coordinates.
__KILN_INTRINSIC int __kiln_resolve_index(const __kiln_image& image, int axis, int index) {
  const int extent = image.extents[axis];
  const __kiln_image::AddressMode mode = image.address_modes[axis];
  if (mode == __kiln_image::Border) return index;
  if (mode == __kiln_image::Clamp || !image.has_normalized_coordinates) return min(max(index, 0), extent - 1);
  const int period = mode == __kiln_image::Wrap ? extent : 2 * extent;
  index = ((index % period) + period) % period;
  return index < extent ? index : period - 1 - index;
}

template <class T>
__KILN_DEVICE T __kiln_convert_texel(__kiln_texel texel) {
  T result{};
  if constexpr (__is_floating_point(T)) {
    result = __uint_as_float(texel.channels[0]);
  } else if constexpr (__is_integral(T)) {
    result = T(texel.channels[0]);
  } else {
    using Channel = decltype(result.x);
    for (size_t i = 0; i < sizeof(T) / sizeof(Channel); ++i)
      reinterpret_cast<Channel*>(&result)[i] = __kiln_convert_texel<Channel>({{texel.channels[i]}});
  }
  return result;
}

/// Samples `texture` at the first `Rank` of `coordinates`, in `layer`.
template <class T, int Rank>
__KILN_DEVICE T __kiln_sample(cudaTextureObject_t texture, const float (&coordinates)[Rank], int layer = 0) {
  const __kiln_image& image = *reinterpret_cast<const __kiln_image*>(texture);
  int first[Rank];
  float fractions[Rank];
  for (int axis = 0; axis < Rank; ++axis) {
    const float scale = image.has_normalized_coordinates ? float(image.extents[axis]) : 1;
    const float position = __fmul_rn(coordinates[axis], scale) - (image.is_linear ? 0.5F : 0);
    first[axis] = __float2int_rd(fminf(fmaxf(position, -0x1p30F), 0x1p30F));
    // The hardware's weights have 8 fraction bits.
    fractions[axis] = rintf((position - floorf(position)) * 256) / 256;
  }
  __kiln_texel result{};
  for (int corner = 0; corner < (image.is_linear ? 1 << Rank : 1); ++corner) {
    int indices[3] = {0, 0, min(max(layer, 0), image.extents[2] - 1)};
    float weight = 1;
    for (int axis = 0; axis < Rank; ++axis) {
      const int offset = (corner >> axis) & 1;
      indices[axis] = __kiln_resolve_index(image, axis, first[axis] + offset);
      weight *= offset != 0 ? fractions[axis] : 1 - fractions[axis];
    }
    const __kiln_texel texel = __kiln_load_texel(image, indices[0], indices[1], indices[2]);
    for (int i = 0; i < 4; ++i) {
      const float sum = __uint_as_float(result.channels[i]) + (weight * __uint_as_float(texel.channels[i]));
      result.channels[i] = image.is_linear ? __float_as_uint(sum) : texel.channels[i];
    }
  }
  return __kiln_convert_texel<T>(result);
}

#define __KILN_UNPARENTHESIZE(...) __VA_ARGS__
/// Defines a read that returns its result, and one that stores it through a pointer.
#define __KILN_IMAGE_READ(name, parameters, ...)                                                    \
  template <class T>                                                                                \
  __KILN_DEVICE T name(unsigned long long object, __KILN_UNPARENTHESIZE parameters) {               \
    return __VA_ARGS__;                                                                             \
  }                                                                                                 \
  template <class T>                                                                                \
  __KILN_DEVICE void name(T* result, unsigned long long object, __KILN_UNPARENTHESIZE parameters) { \
    *result = __VA_ARGS__;                                                                          \
  }
__KILN_IMAGE_READ(tex1Dfetch, (int x),
                  __kiln_convert_texel<T>(__kiln_load_texel(*reinterpret_cast<const __kiln_image*>(object), x, 0, 0)))
__KILN_IMAGE_READ(tex1D, (float x), __kiln_sample<T>(object, {x}))
__KILN_IMAGE_READ(tex2D, (float x, float y), __kiln_sample<T>(object, {x, y}))
__KILN_IMAGE_READ(tex3D, (float x, float y, float z), __kiln_sample<T>(object, {x, y, z}))
__KILN_IMAGE_READ(tex1DLayered, (float x, int layer), __kiln_sample<T>(object, {x}, layer))
__KILN_IMAGE_READ(tex2DLayered, (float x, float y, int layer), __kiln_sample<T>(object, {x, y}, layer))

/// Returns the address of the `T` at `x_bytes` in a row of `surface`. Outside it, `mode` is a
/// `cudaSurfaceBoundaryMode`: 0 returns null, 1 clamps, and 2 traps.
template <class T>
__KILN_DEVICE T* __kiln_locate(cudaSurfaceObject_t surface, int x_bytes, int y, int z, int mode) {
  const __kiln_image& image = *reinterpret_cast<const __kiln_image*>(surface);
  const int clamped_x =
      min(max(x_bytes, 0), (image.extents[0] * image.channel_count * image.channel_bytes) - int(sizeof(T)));
  const int clamped_y = min(max(y, 0), image.extents[1] - 1);
  const int clamped_z = min(max(z, 0), image.extents[2] - 1);
  const bool is_inside = clamped_x == x_bytes && clamped_y == y && clamped_z == z;
  if (!is_inside && mode == 2) __kiln_assertion_failed("the coordinates are inside the surface");
  if (!is_inside && mode == 0) return nullptr;
  return reinterpret_cast<T*>(image.data + (((size_t(clamped_z) * image.extents[1]) + clamped_y) * image.row_bytes) +
                              clamped_x);
}

template <class T>
__KILN_DEVICE T __kiln_load_or_zero(const T* address) {
  return address != nullptr ? *address : T{};
}

#define __KILN_SURFACE(name, parameters, ...)                                                           \
  __KILN_IMAGE_READ(name##read, (__KILN_UNPARENTHESIZE parameters, int mode = 2),                       \
                    __kiln_load_or_zero(__kiln_locate<T>(object, __VA_ARGS__, mode)))                   \
  template <class T>                                                                                    \
  __KILN_DEVICE void name##write(T value, cudaSurfaceObject_t object, __KILN_UNPARENTHESIZE parameters, \
                                 int mode = 2) {                                                        \
    if (T* address = __kiln_locate<T>(object, __VA_ARGS__, mode)) *address = value;                     \
  }
__KILN_SURFACE(surf1D, (int x), x, 0, 0)
__KILN_SURFACE(surf2D, (int x, int y), x, y, 0)
__KILN_SURFACE(surf3D, (int x, int y, int z), x, y, z)
__KILN_SURFACE(surf1DLayered, (int x, int layer), x, 0, layer)
__KILN_SURFACE(surf2DLayered, (int x, int y, int layer), x, y, layer)
