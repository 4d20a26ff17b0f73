#include "runtime/site.h"

#include <bit>

#include "support/number.h"

namespace kiln::runtime {

std::string Site::format(const abi::Word* words) const {
  std::string message = text[0];
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto [dtype, rank] = values[i];
    message += rank == 0 ? to_string(read_number(dtype, words))
                         : to_string(ArrayView(std::bit_cast<void*>(*words), dtype, std::span(words + 1, rank)));
    message += text[i + 1];
    words += 1 + rank;
  }
  return message;
}

}  // namespace kiln::runtime
