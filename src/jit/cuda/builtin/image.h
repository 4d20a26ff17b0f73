// What a texture object or a surface object points to on the CPU. Host code includes this header too.
#pragma once

/// The memory and the sampling mode of a texture or a surface. The enumerations have the values of CUDA's.
struct __kiln_image {
  enum ChannelKind : int { Signed, Unsigned, Float };
  enum AddressMode : int { Wrap, Clamp, Mirror, Border };

  char* data;
  unsigned long row_bytes;
  int extents[3];  ///< In texels, along x, y and z. An unused axis has extent 1, and layers lie along z.
  int channel_count, channel_bytes;
  ChannelKind channel_kind;
  AddressMode address_modes[3];
  int is_linear;                   ///< Whether neighboring texels are interpolated.
  int has_normalized_coordinates;  ///< Whether each axis spans [0, 1).
  int has_normalized_values;       ///< Whether integer channels are read as floats in [0, 1] or [-1, 1].
  float border_color[4];
};
