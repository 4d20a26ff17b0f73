#include "runtime/pack_arguments.h"

#include <algorithm>
#include <bit>

#include "support/number.h"

namespace kiln::runtime {
namespace {

abi::Word* pack_array(const ArrayView& view, const Layout& layout, abi::Word* words) {
  const int shift = layout.misaligned ? 0 : std::countr_zero(static_cast<unsigned>(get_dtype_size(view.dtype)));
  *words++ = std::bit_cast<abi::Word>(view.data);
  for (int axis = 0; axis < view.rank; ++axis) {
    words[axis] = view.shape[axis];
    words[view.rank + axis] = view.strides[axis] >> shift;
  }
  return words + (2 * view.rank);
}

}  // namespace

abi::Word* pack_arguments(const Signature& signature, const Variant& variant, const Grid& grid, Arguments arguments,
                          abi::Word* words) {
  words = std::ranges::copy(grid.blocks, words).out;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (signature[i].kind == ParameterConstraint::Kind::Scalar) {
      *words = 0;
      write_number(std::get<Constant>(arguments[i]).as<Number>()->cast_to(signature[i].dtype), words++);
    } else if (signature[i].kind == ParameterConstraint::Kind::Array) {
      const auto& view = std::get<ArrayView>(arguments[i]);
      words = signature[i].flat ? pack_array(flatten_view(view), variant.layouts[i], words)
                                : pack_array(view, variant.layouts[i], words);
    }
  }
  return words;
}

}  // namespace kiln::runtime
