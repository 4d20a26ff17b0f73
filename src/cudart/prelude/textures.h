// CUDA arrays, which are dense rows of texels, and texture and surface objects.
#pragma once

#include <algorithm>

#include "../../jit/cuda/builtin/image.h"
#include "memory.h"

struct cudaArray {
  cudaChannelFormatDesc format;
  cudaExtent extent;  ///< In texels, and at least 1 along each axis.
  void* data;
};

namespace kiln::cudart {

inline size_t get_texel_bytes(const cudaChannelFormatDesc& format) {
  return (format.x + format.y + format.z + format.w) / 8;
}

inline bool is_valid_format(const cudaChannelFormatDesc& format) {
  return format.f <= cudaChannelFormatKindFloat && (format.x == 8 || format.x == 16 || format.x == 32) &&
         (format.y == 0 || format.y == format.x) && (format.z == 0 || format.z == format.y) && format.w == format.z;
}

/// `position.x` is in bytes.
inline Box make_array_box(const cudaArray& array, cudaPos position) {
  return {{array.data, array.extent.width * get_texel_bytes(array.format), array.extent.width, array.extent.height},
          position};
}

/// Returns the image for the memory of `resource`, whose `data` is null if it is invalid.
inline __kiln_image describe_resource(const cudaResourceDesc& resource) {
  const auto make_image = [](void* data, const cudaChannelFormatDesc& format, cudaExtent extent, size_t row_bytes) {
    if (!is_valid_format(format)) return __kiln_image{};
    return __kiln_image{
        static_cast<char*>(data),
        row_bytes,
        {static_cast<int>(extent.width), static_cast<int>(extent.height), static_cast<int>(extent.depth)},
        static_cast<int>(get_texel_bytes(format) * 8 / format.x),
        format.x / 8,
        static_cast<__kiln_image::ChannelKind>(format.f)};
  };
  if (const auto& linear = resource.res.linear;
      resource.resType == cudaResourceTypeLinear && is_valid_format(linear.desc))
    return make_image(linear.devPtr, linear.desc, {linear.sizeInBytes / get_texel_bytes(linear.desc), 1, 1},
                      linear.sizeInBytes);
  if (const auto& rows = resource.res.pitch2D; resource.resType == cudaResourceTypePitch2D)
    return make_image(rows.devPtr, rows.desc, {rows.width, rows.height, 1}, rows.pitchInBytes);
  const cudaArray* array = resource.resType == cudaResourceTypeArray ? resource.res.array.array : nullptr;
  return array != nullptr
             ? make_image(array->data, array->format, array->extent, make_array_box(*array, {}).memory.pitch)
             : __kiln_image{};
}

inline cudaError_t create_image_object(unsigned long long* handle, const __kiln_image& image) {
  void* memory = nullptr;
  if (image.data == nullptr) return require(false);
  if (const cudaError_t error = cudaMalloc(&memory, sizeof(image))) return error;
  *static_cast<__kiln_image*>(memory) = image;
  return return_value(handle, reinterpret_cast<size_t>(memory));
}

extern "C" {

cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
  return {x, y, z, w, kind};
}
cudaError_t cudaGetChannelDesc(cudaChannelFormatDesc* format, cudaArray_const_t array) {
  return return_value(format, array->format);
}

cudaError_t cudaMalloc3DArray(cudaArray_t* array, const cudaChannelFormatDesc* format, cudaExtent extent,
                              unsigned flags) {
  if (!is_valid_format(*format)) return require(false, cudaErrorInvalidChannelDescriptor);
  if ((flags & cudaArrayCubemap) != 0) return require(false, cudaErrorNotSupported);
  extent = {extent.width, std::max<size_t>(extent.height, 1), std::max<size_t>(extent.depth, 1)};
  void* data = nullptr;
  if (const cudaError_t error =
          cudaMalloc(&data, get_texel_bytes(*format) * extent.width * extent.height * extent.depth))
    return error;
  return return_value(array, new cudaArray{*format, extent, data});
}

cudaError_t cudaMallocArray(cudaArray_t* array, const cudaChannelFormatDesc* format, size_t width, size_t height,
                            unsigned flags) {
  return cudaMalloc3DArray(array, format, {width, height, 0}, flags);
}

cudaError_t cudaFreeArray(cudaArray_t array) {
  const cudaError_t error = cudaFree(array != nullptr ? array->data : nullptr);
  delete array;
  return error;
}

cudaError_t cudaMemcpy2DToArray(cudaArray_t array, size_t x, size_t y, const void* source, size_t pitch, size_t width,
                                size_t height, cudaMemcpyKind kind) {
  return copy_box(make_array_box(*array, {x, y, 0}), make_rows(source, pitch), {width, height, 1}, kind);
}

cudaError_t cudaMemcpy2DFromArray(void* destination, size_t pitch, cudaArray_const_t array, size_t x, size_t y,
                                  size_t width, size_t height, cudaMemcpyKind kind) {
  return copy_box(make_rows(destination, pitch), make_array_box(*array, {x, y, 0}), {width, height, 1}, kind);
}

cudaError_t cudaMemcpyToArray(cudaArray_t array, size_t x, size_t y, const void* source, size_t bytes,
                              cudaMemcpyKind kind) {
  return cudaMemcpy2DToArray(array, x, y, source, bytes, bytes, 1, kind);
}

cudaError_t cudaMemcpyFromArray(void* destination, cudaArray_const_t array, size_t x, size_t y, size_t bytes,
                                cudaMemcpyKind kind) {
  return cudaMemcpy2DFromArray(destination, bytes, array, x, y, bytes, 1, kind);
}

cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* copy) {
  // Positions in an array count texels, and so does the extent if either side is an array.
  const auto make_box = [](const cudaArray* array, cudaPitchedPtr memory, cudaPos position) {
    return array != nullptr
               ? make_array_box(*array, {position.x * get_texel_bytes(array->format), position.y, position.z})
               : Box{memory, position};
  };
  const cudaArray* array = copy->srcArray != nullptr ? copy->srcArray : copy->dstArray;
  cudaExtent extent = copy->extent;
  if (array != nullptr) extent.width *= get_texel_bytes(array->format);
  return copy_box(make_box(copy->dstArray, copy->dstPtr, copy->dstPos),
                  make_box(copy->srcArray, copy->srcPtr, copy->srcPos), extent, copy->kind);
}

cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* copy, cudaStream_t /*stream*/) { return cudaMemcpy3D(copy); }

cudaError_t cudaCreateTextureObject(cudaTextureObject_t* texture, const cudaResourceDesc* resource,
                                    const cudaTextureDesc* sampling, const cudaResourceViewDesc* view) {
  if (view != nullptr || sampling->sRGB != 0) return require(false, cudaErrorNotSupported);
  __kiln_image image = describe_resource(*resource);
  std::ranges::transform(sampling->addressMode, image.address_modes,
                         [](int mode) { return static_cast<__kiln_image::AddressMode>(mode); });
  std::ranges::copy(sampling->borderColor, image.border_color);
  image.is_linear = sampling->filterMode == cudaFilterModeLinear ? 1 : 0;
  image.has_normalized_coordinates = sampling->normalizedCoords;
  image.has_normalized_values = sampling->readMode == cudaReadModeNormalizedFloat ? 1 : 0;
  return create_image_object(texture, image);
}

cudaError_t cudaCreateSurfaceObject(cudaSurfaceObject_t* surface, const cudaResourceDesc* resource) {
  return create_image_object(surface, describe_resource(*resource));
}
cudaError_t cudaDestroyTextureObject(cudaTextureObject_t texture) { return cudaFree(reinterpret_cast<void*>(texture)); }
cudaError_t cudaDestroySurfaceObject(cudaSurfaceObject_t surface) { return cudaDestroyTextureObject(surface); }
}

}  // namespace kiln::cudart
