#include "runtime/instructions/fragments.h"

#include <cmath>
#include <cstring>

namespace kiln::runtime {
namespace {

template <PtxType type>
const float* get_decoding_table() {
  static const std::vector<float> table = [] {
    std::vector<float> values(1 << type.bits);
    for (std::size_t bits = 0; bits < values.size(); ++bits)
      values[bits] = static_cast<float>(decode_element(type, bits));
    return values;
  }();
  return table.data();
}

/// Returns the table for `type` if it is one of `types`, and otherwise null.
template <PtxType... types>
const float* find_decoding_table(const PtxType& type) {
  const float* table = nullptr;
  ((table = type == types ? get_decoding_table<types>() : table), ...);
  return table;
}

/// Returns the bits of element `index` of the accumulators of `lane`, which start at `first_slot`, plus `product`.
std::uint32_t accumulate_element(const WarpCall& call, int first_slot, int index, int lane, float product,
                                 bool accumulates) {
  const Instruction& instruction = call.instruction;
  const bool is_packed = instruction.c_type.bits == 16;
  const std::uint32_t word = accumulates ? call.get_operand(first_slot + (is_packed ? index / 2 : index), lane) : 0;
  if (!instruction.type.is_float()) {
    const std::int64_t sum = std::int64_t{static_cast<std::int32_t>(word)} + static_cast<std::int64_t>(product);
    return instruction.saturates ? std::clamp<std::int64_t>(sum, INT32_MIN, INT32_MAX) : sum;
  }
  const float sum =
      product + (is_packed ? ElementDecoder(instruction.c_type).decode(word, index % 2) : std::bit_cast<float>(word));
  return instruction.type.bits == 16 ? encode_float(instruction.type, sum) : std::bit_cast<std::uint32_t>(sum);
}

/// float64 has the layout of 32-bit elements, with two slots for each.
void execute_float64_mma(const WarpCall& call) {
  const int row_blocks = call.instruction.m / 8;
  const int k = call.instruction.k;
  const auto get_element = [&](int index, int lane) {
    return std::bit_cast<double>(call.get_wide_operand(2 * index, lane));
  };
  const int b_start = row_blocks * k / 4;
  const int c_start = b_start + (k / 4);
  for (const int lane : call.get_lanes()) {
    for (int index = 0; index < 2 * row_blocks; ++index) {
      const int column = (lane % 4 * 2) + (index % 2);
      double sum = get_element(c_start + index, lane);
      for (int i = 0; i < k; ++i)
        sum = std::fma(get_element((i / 4 * row_blocks) + (index / 2), (lane & ~3) + (i % 4)),
                       get_element(b_start + (i / 4), (column * 4) + (i % 4)), sum);
      call.set_wide_result(2 * index, lane, std::bit_cast<std::uint64_t>(sum));
    }
  }
}

}  // namespace

ElementDecoder::ElementDecoder(const PtxType& type) : bits_(type.bits) {
  using enum PtxType::Kind;
  table_ = find_decoding_table<PtxType{Float, 16, 5, 10}, PtxType{Float, 16, 8, 7}, PtxType{Float, 8, 4, 3},
                               PtxType{Float, 8, 5, 2}, PtxType{Signed, 8}, PtxType{Unsigned, 8}, PtxType{Signed, 4},
                               PtxType{Unsigned, 4}>(type);
}

void WarpProduct::read_a(const WarpCall& call, int first_slot) {
  const ElementDecoder decoder(call.instruction.a_type);
  const int width = decoder.get_elements_per_word();
  for (int slot = first_slot, first_k = 0; first_k < k; first_k += 4 * width) {
    for (int first_row = 0; first_row < m; first_row += 8, ++slot) {
      for (int lane = 0; lane < abi::warp_size; ++lane) {
        for (int i = 0; i < width; ++i)
          a[first_row + (lane / 4)][first_k + (lane % 4 * width) + i] = decoder.decode(call.get_operand(slot, lane), i);
      }
    }
  }
}

void WarpProduct::read_b(const WarpCall& call, int first_slot) {
  const ElementDecoder decoder(call.instruction.b_type);
  const int width = decoder.get_elements_per_word();
  for (int slot = first_slot, first_k = 0; first_k < k; first_k += 4 * width, ++slot) {
    for (int lane = 0; lane < abi::warp_size; ++lane) {
      for (int i = 0; i < width; ++i)
        get_b(first_k + (lane % 4 * width) + i, lane / 4) = decoder.decode(call.get_operand(slot, lane), i);
    }
  }
}

void WarpProduct::write_result(const WarpCall& call, int first_slot, float scale, bool accumulates) const {
  // A sum of at most 64 products of 8-bit integers is exact in a float.
  using Panel [[gnu::vector_size(8 * sizeof(float))]] = float;
  for (int panel = 0; panel < n / 8; ++panel) {
    for (int row = 0; row < m; ++row) {
      Panel sums{};
      for (int i = 0; i < k; ++i) {
        Panel b_row;
        std::memcpy(&b_row, b[panel][i], sizeof(b_row));
        sums += a[row][i] * b_row;
      }
      for (int column = 0; column < 8; ++column) {
        const int lane = (row % 8 * 4) + (column / 2);
        const int index = (panel * 4) + (row / 8 * 2) + (column % 2);
        const std::uint32_t bits = accumulate_element(call, first_slot, index, lane, scale * sums[column], accumulates);
        if (call.instruction.type.bits != 16) {
          call.set_result(index, lane, bits);
        } else {
          call.set_result(index / 2, lane,
                          index % 2 == 0 ? bits : call.results[(index / 2 * abi::warp_size) + lane] | bits << 16);
        }
      }
    }
  }
}

void execute_mma(const WarpCall& call) {
  call.check_full_warp();
  const Instruction& instruction = call.instruction;
  if (instruction.a_type.bits == 64) return execute_float64_mma(call);
  WarpProduct product;
  std::tie(product.m, product.n, product.k) = std::tuple(instruction.m, instruction.n, instruction.k);
  const int b_slot_count = instruction.k * instruction.b_type.bits / 128;
  const int a_slot_count = b_slot_count * instruction.m / 8;
  product.read_a(call, 0);
  product.read_b(call, a_slot_count);
  product.write_result(call, a_slot_count + b_slot_count, 1, true);
}

void transfer_matrices(const WarpCall& call, bool is_store) {
  constexpr int row_bytes = 16;
  call.check_full_warp();
  for (int matrix = 0; matrix < call.instruction.count; ++matrix) {
    std::array<std::uint16_t*, 8> rows{};
    for (int row = 0; row < 8; ++row) {
      const int lane = (matrix * 8) + row;
      const abi::Word address = call.get_wide_operand(0, lane);
      call.check_shared_range(lane, address, row_bytes);
      call.check_alignment(lane, "its row address", address, row_bytes);
      call.check_access(call.make_access(lane, AddressSpace::Shared, is_store ? AccessKind::Write : AccessKind::Read,
                                         address, row_bytes));
      rows[row] = std::bit_cast<std::uint16_t*>(address);
    }
    for (int lane = 0; lane < abi::warp_size; ++lane) {
      const auto get_element = [&](int half) -> std::uint16_t& {
        const int column = (lane % 4 * 2) + half;
        return call.instruction.is_transposed ? rows[column][lane / 4] : rows[lane / 4][column];
      };
      if (is_store) {
        get_element(0) = call.get_operand(2 + matrix, lane);
        get_element(1) = call.get_operand(2 + matrix, lane) >> 16;
      } else {
        call.set_result(matrix, lane, get_element(0) | std::uint32_t{get_element(1)} << 16);
      }
    }
  }
  call.record_traffic(AddressSpace::Shared, is_store, 0, row_bytes, ~0U >> (32 - (8 * call.instruction.count)));
}

}  // namespace kiln::runtime
