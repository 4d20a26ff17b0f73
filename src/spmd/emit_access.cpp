// Emits a gang's loads and stores. Addresses with a constant stride across lanes become vector accesses. Where the
// stride cannot be proved it is tested at run time, since a gather or a scatter costs many times more than the test.
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/PatternMatch.h>

#include "spmd/gang_builder.h"

namespace kiln::spmd {
namespace {

using namespace llvm;

/// Loads with at most this stride, in elements, become a contiguous vector load and a shuffle.
constexpr std::int64_t max_shuffled_stride = 4;

/// An address of the form `bases[part] + scale * index`.
struct IndexedAddress {
  Values bases;
  GangValue index;
  std::int64_t scale = 1;
  bool is_signed = true;

  Value* emit_address(GangBuilder& out, int part, Value* index_value) const {
    Type* wide_type = index_value->getType()->getWithNewBitWidth(64);
    return out.CreateGEP(ArrayType::get(out.getInt8Ty(), scale), bases[part],
                         out.CreateIntCast(index_value, wide_type, is_signed));
  }
};

/// Decomposes `pointer` into an `IndexedAddress`, whose index has the width in which the kernel computed it.
std::optional<IndexedAddress> as_indexed_address(GangBuilder& out, Value* pointer) {
  SmallMapVector<Value*, APInt, 4> terms;
  APInt constant(64, 0);
  for (GEPOperator* gep = nullptr; !out.shapes.get_shape(pointer).is_run_uniform();
       pointer = gep->getPointerOperand()) {
    gep = dyn_cast<GEPOperator>(pointer);
    if (gep == nullptr || !gep->collectOffset(out.layout, 64, terms, constant)) return std::nullopt;
  }
  const auto is_lane_dependent = [&](const auto& term) { return !out.shapes.get_shape(term.first).is_run_uniform(); };
  const auto* lane_term = find_if(terms, is_lane_dependent);
  if (count_if(terms, is_lane_dependent) != 1 || !lane_term->second.isStrictlyPositive()) return std::nullopt;
  Value* index = lane_term->first;
  Value* narrow_index = nullptr;
  const bool is_signed = !isa<ZExtInst>(index) || cast<ZExtInst>(index)->hasNonNeg();
  if (match(index, PatternMatch::m_ZExtOrSExt(PatternMatch::m_Value(narrow_index))) &&
      narrow_index->getType()->isIntegerTy(32))
    index = narrow_index;
  const Values bases = out.map_parts([&](int part) {
    Value* offset = out.getInt(constant);
    for (const auto& term : terms) {
      if (is_lane_dependent(term)) continue;
      Value* term_index =
          out.CreateSExtOrTrunc(out.get_lane(out.get_value(term.first), part * out.gang.width), out.getInt64Ty());
      offset = out.CreateAdd(offset, out.CreateMul(term_index, out.getInt(term.second)));
    }
    return out.CreatePtrAdd(out.get_lane(out.get_value(pointer), part * out.gang.width), offset);
  });
  return IndexedAddress{bases, out.get_value(index), lane_term->second.getSExtValue(),
                        is_signed || index != narrow_index};
}

/// The addresses at which each lane of a gang reads or writes `access_bytes` bytes.
class GangAddresses {
 public:
  GangAddresses(GangBuilder& out, Value* pointer, std::int64_t access_bytes)
      : out_(out), pointers_(out.get_value(pointer)) {
    if (!pointers_.shape.is_varying()) {
      stride = pointers_.shape.stride;
      starts = out.map_parts([&](int part) { return out.get_lane(pointers_, part * out.gang.width); });
      is_strided = out.getTrue();
      has_padding = pointers_.shape.span == out.gang.lane_count && is_on_chip(pointer);
      return;
    }
    indexed_ = as_indexed_address(out, pointer);
    if (indexed_ && !indexed_->index.shape.is_varying()) {
      emit_wrapping_test();
    } else {
      emit_contiguity_test(access_bytes);
    }
  }

  [[nodiscard]] Values to_vectors() const {
    if (!indexed_) return out_.to_vectors(pointers_);
    const Values index = out_.to_vectors(indexed_->index);
    return out_.map_parts([&](int part) { return indexed_->emit_address(out_, part, index[part]); });
  }

  [[nodiscard]] std::function<Value*(Value*)> make_lane_reader() const {
    if (!indexed_ || !all_equal(indexed_->bases))
      return out_.make_lane_reader(indexed_ ? out_.make_varying(pointers_.type, to_vectors()) : pointers_);
    return [this, index = out_.make_lane_reader(indexed_->index)](Value* lane) {
      return indexed_->emit_address(out_, 0, index(lane));
    };
  }

  /// Emits a test of whether the first lane is active and all active lanes have the same address.
  [[nodiscard]] Value* emit_is_uniform() const {
    if (!indexed_ || starts.empty() || !indexed_->index.shape.is_varying() || !all_equal(indexed_->bases))
      return out_.getFalse();
    const Values index = indexed_->index.values;
    Value* first_index = out_.splat(out_.CreateExtractElement(index[0], std::uint64_t{0}));
    return out_.CreateAnd(out_.CreateTrunc(out_.mask.bits, out_.getInt1Ty()),
                          out_.is_true_in_active_lanes(
                              out_.map_parts([&](int part) { return out_.CreateICmpEQ(index[part], first_index); })));
  }

  /// If `is_strided` is true at run time, lane `i` of each part accesses `starts[part] + i * stride` if it is active.
  Value* is_strided = nullptr;
  Values starts;
  std::int64_t stride = 0;
  bool has_padding = false;  ///< Whether the addresses of inactive lanes may be read and written back.

 private:
  /// Emits a test of whether `index + distance` does not wrap around in the type of `index`.
  Value* emit_no_wrap_test(Value* index, std::int64_t distance) {
    if (index->getType()->isIntegerTy(64)) return out_.getTrue();
    Value* last_index =
        out_.CreateAdd(out_.CreateIntCast(index, out_.getInt64Ty(), indexed_->is_signed), out_.getInt64(distance));
    return out_.CreateICmpEQ(last_index, out_.CreateIntCast(out_.CreateTrunc(last_index, index->getType()),
                                                            out_.getInt64Ty(), indexed_->is_signed));
  }

  void emit_wrapping_test() {
    const GangValue& index = indexed_->index;
    stride = index.shape.stride * indexed_->scale;
    is_strided = out_.getTrue();
    for (Value* base : index.values)
      is_strided = out_.CreateAnd(is_strided, emit_no_wrap_test(base, index.shape.stride * (index.shape.span - 1)));
    starts = out_.map_parts([&](int part) {
      const int lane = part * out_.gang.width;
      return out_.CreatePtrAdd(indexed_->emit_address(out_, part, index.values[lane / index.shape.span]),
                               out_.getInt64(stride * (lane % index.shape.span)));
    });
  }

  void emit_contiguity_test(std::int64_t access_bytes) {
    stride = access_bytes;
    is_strided = out_.getFalse();
    if (indexed_ && access_bytes % indexed_->scale != 0) return;
    const std::int64_t index_step = indexed_ ? access_bytes / indexed_->scale : access_bytes;
    const Values positions = out_.to_vectors(indexed_ ? indexed_->index : pointers_);
    Value* is_in_range = out_.getTrue();
    const Values contiguity_flags = out_.map_parts([&](int part) {
      Value* first_index = out_.CreateFreeze(out_.CreateExtractElement(positions[part], std::uint64_t{0}));
      starts.push_back(indexed_ ? indexed_->emit_address(out_, part, first_index) : first_index);
      if (indexed_)
        is_in_range = out_.CreateAnd(is_in_range, emit_no_wrap_test(first_index, index_step * (out_.gang.width - 1)));
      return out_.CreateICmpEQ(positions[part], out_.to_vectors({first_index->getType(),
                                                                 {out_.gang.width, index_step},
                                                                 Values(out_.gang.get_part_count(), first_index)})[0]);
    });
    is_strided = out_.CreateAnd(is_in_range, out_.is_true_in_active_lanes(contiguity_flags));
  }

  GangBuilder& out_;
  GangValue pointers_;
  std::optional<IndexedAddress> indexed_;
};

bool is_vector_element_type(const GangBuilder& out, Type* type) {
  return !type->isAggregateType() &&
         is_contained({8U, 16U, 32U, 64U}, out.layout.getTypeSizeInBits(type).getFixedValue());
}

bool has_masked_moves(const GangBuilder& out, std::int64_t access_bytes) {
  return out.gang.has_mask_registers() || (out.gang.vector_bytes == 32 && access_bytes >= 4);
}

/// Emits one scalar load per run. A run with no active lane loads from the `abi::Block` instead, which is always valid.
void load_by_runs(GangBuilder& out, LoadInst& load) {
  GangValue result = out.to_shape(out.get_value(load.getPointerOperand()), out.shapes.get_shape(&load));
  result.type = load.getType();
  for (const auto [run, value] : enumerate(result.values)) {
    Value* run_mask =
        out.CreateAnd(out.mask.bits, out.CreateShl(out.make_full_mask(result.shape.span), run * result.shape.span));
    Value* address =
        result.values.size() == 1 ? value : out.CreateSelect(out.CreateIsNull(run_mask), out.get_block(), value);
    auto* cloned_access = cast<LoadInst>(out.clone_instruction(load, [](Value* operand) { return operand; }));
    cloned_access->setOperand(0, address);
    if (!cloned_access->isAtomic()) cloned_access->setAlignment(Align(1));
    value = cloned_access;
  }
  out.set_value(&load, result);
}

/// Loads one vector whose lanes are `stride` bytes apart from `start`. All lanes must be active.
Value* load_strided(GangBuilder& out, const LoadInst& load, Value* start, std::int64_t stride) {
  Type* type = load.getType();
  const auto access_bytes = static_cast<std::int64_t>(out.layout.getTypeStoreSize(type));
  const int width = out.gang.width;
  if (stride % access_bytes == 0 && std::abs(stride) <= max_shuffled_stride * access_bytes) {
    const auto element_stride = static_cast<int>(stride / access_bytes);
    const int min_offset = std::min(0, element_stride * (width - 1));
    Value* wide_vector =
        out.CreateAlignedLoad(FixedVectorType::get(type, (std::abs(element_stride) * (width - 1)) + 1),
                              out.CreateGEP(type, start, out.getInt64(min_offset)), Align(1), load.isVolatile());
    return element_stride == 1 ? wide_vector
                               : out.CreateShuffleVector(wide_vector, map_to_vector(seq(width), [&](int lane) {
                                                           return (lane * element_stride) - min_offset;
                                                         }));
  }
  Value* vector = PoisonValue::get(out.get_vector_type(type));
  for (int lane = 0; lane < width; ++lane)
    vector = out.CreateInsertElement(
        vector, out.CreateAlignedLoad(type, out.CreatePtrAdd(start, out.getInt64(lane * stride)), Align(1)), lane);
  return vector;
}

/// Returns the vectors of each of `stores`, bitcast to elements of type `word_type`.
SmallVector<Values> get_stored_words(GangBuilder& out, ArrayRef<StoreInst*> stores, Type* word_type) {
  return to_vector(map_range(stores, [&](StoreInst* store) {
    const Values parts = out.to_vectors(out.get_value(store->getValueOperand()));
    return out.map_parts(
        [&](int part) { return out.CreateBitOrPointerCast(parts[part], out.get_vector_type(word_type)); });
  }));
}

/// Emits `stores` as interleaved vector stores to `addresses`. All lanes must be active.
void store_strided(GangBuilder& out, ArrayRef<StoreInst*> stores, const GangAddresses& addresses,
                   std::int64_t access_bytes) {
  Type* word_type = stores.size() == 1 ? getLoadStoreType(stores[0]) : out.getIntNTy(8 * access_bytes);
  const auto words = get_stored_words(out, stores, word_type);
  const int width = out.gang.width;
  const auto store_count = static_cast<int>(stores.size());
  for (int part = 0; part < out.gang.get_part_count(); ++part) {
    const auto part_words = map_to_vector(words, [&](const Values& store_words) { return store_words[part]; });
    Value* interleaved_words = store_count == 1 ? part_words[0]
                                                : out.CreateShuffleVector(concatenateVectors(out, part_words),
                                                                          createInterleaveMask(width, store_count));
    if (addresses.stride == access_bytes * store_count) {
      out.CreateAlignedStore(interleaved_words, addresses.starts[part], Align(1), stores[0]->isVolatile());
    } else if (addresses.stride == -access_bytes && store_count == 1) {
      out.CreateAlignedStore(out.CreateVectorReverse(interleaved_words),
                             out.CreatePtrAdd(addresses.starts[part], out.getInt64(addresses.stride * (width - 1))),
                             Align(1));
    } else {
      for (int lane = 0; lane < width; ++lane)
        out.CreateAlignedStore(
            out.CreateShuffleVector(interleaved_words, createSequentialMask(lane * store_count, store_count, 0)),
            out.CreatePtrAdd(addresses.starts[part], out.getInt64(lane * addresses.stride)), Align(1));
    }
  }
}

void store_masked(GangBuilder& out, StoreInst& store, const GangAddresses& addresses) {
  const Values values = out.to_vectors(out.get_value(store.getValueOperand()));
  const Values active_mask = out.to_vectors(out.mask);
  for (int part = 0; part < out.gang.get_part_count(); ++part) {
    if (addresses.has_padding && !out.gang.has_mask_registers()) {
      // The load is volatile, or LLVM would fold the load, select and store back into a masked store.
      Value* old_value = out.CreateAlignedLoad(values[part]->getType(), addresses.starts[part], Align(1), true);
      out.CreateAlignedStore(out.CreateSelect(active_mask[part], values[part], old_value), addresses.starts[part],
                             Align(1));
    } else {
      out.CreateMaskedStore(values[part], addresses.starts[part], Align(1), active_mask[part]);
    }
  }
}

void store_by_lanes(GangBuilder& out, ArrayRef<StoreInst*> stores, const GangAddresses& addresses,
                    std::int64_t access_bytes) {
  const auto read_address = addresses.make_lane_reader();
  const auto value_readers = map_to_vector<4>(
      stores, [&](StoreInst* store) { return out.make_lane_reader(out.get_value(store->getValueOperand())); });
  out.for_each_lane([&](Value* lane) {
    Value* start = read_address(lane);
    for (const auto [i, read_value] : enumerate(value_readers))
      out.CreateAlignedStore(read_value(lane), out.CreatePtrAdd(start, out.getInt64(i * access_bytes)), Align(1),
                             stores[i]->isVolatile());
  });
}

}  // namespace

void emit_load(GangBuilder& out, LoadInst& load) {
  Type* type = load.getType();
  if (!out.shapes.get_shape(&load).is_varying()) return load_by_runs(out, load);
  if (!is_vector_element_type(out, type)) return emit_by_lanes(out, load);
  const auto access_bytes = static_cast<std::int64_t>(out.layout.getTypeStoreSize(type));
  const GangAddresses addresses(out, load.getPointerOperand(), access_bytes);
  const Values active_mask = out.to_vectors(out.mask);
  Constant* zeros = Constant::getNullValue(out.get_vector_type(type));
  const bool can_use_mask =
      addresses.stride == access_bytes && (addresses.has_padding || has_masked_moves(out, access_bytes));
  const auto emit_strided = [&] {
    return out.map_parts([&](int part) -> Value* {
      const bool needs_mask = can_use_mask && !addresses.has_padding && out.is_full() != out.getTrue();
      if (needs_mask)
        return out.CreateMaskedLoad(zeros->getType(), addresses.starts[part], Align(1), active_mask[part], zeros);
      return load_strided(out, load, addresses.starts[part], addresses.stride);
    });
  };
  const auto emit_gather = [&] {
    if (access_bytes < 4 || out.gang.vector_bytes < 32) {
      emit_by_lanes(out, load);
      return out.to_vectors(out.get_value(&load));
    }
    const Values pointers = addresses.to_vectors();
    return out.map_parts([&](int part) {
      return out.CreateMaskedGather(zeros->getType(), pointers[part], Align(1), active_mask[part], zeros);
    });
  };
  const auto emit_unstrided = [&] {
    const auto emit_broadcast = [&] {
      return out.to_vectors(out.make_uniform(out.CreateAlignedLoad(type, addresses.starts[0], Align(1))));
    };
    return out.emit_if(addresses.emit_is_uniform(), emit_broadcast, emit_gather);
  };
  if (load.use_empty()) return;
  out.set_value(&load,
                out.make_varying(type, out.emit_if(can_use_mask ? addresses.is_strided
                                                                : out.CreateAnd(addresses.is_strided, out.is_full()),
                                                   emit_strided, emit_unstrided)));
}

void emit_stores(GangBuilder& out, ArrayRef<StoreInst*> stores) {
  StoreInst& first_store = *stores[0];
  if (out.shapes.is_uniform(first_store.getPointerOperand())) {
    Value* lane = out.find_first_lane(out.mask.bits);
    auto* cloned_access = cast<StoreInst>(out.clone_instruction(
        first_store, [&](Value* operand) { return out.make_lane_reader(out.get_value(operand))(lane); }));
    if (!cloned_access->isAtomic()) cloned_access->setAlignment(Align(1));
    return;
  }
  if (!is_vector_element_type(out, getLoadStoreType(&first_store))) return emit_by_lanes(out, first_store);
  const auto access_bytes = static_cast<std::int64_t>(out.layout.getTypeStoreSize(getLoadStoreType(&first_store)));
  const GangAddresses addresses(out, first_store.getPointerOperand(), access_bytes * std::ssize(stores));
  const bool can_use_mask = stores.size() == 1 && addresses.stride == access_bytes &&
                            (addresses.has_padding || has_masked_moves(out, access_bytes));
  const auto emit_unmasked = [&] { return store_strided(out, stores, addresses, access_bytes), Values(); };
  const auto emit_masked = [&] { return store_masked(out, first_store, addresses), Values(); };
  const auto emit_unstrided = [&] { return store_by_lanes(out, stores, addresses, access_bytes), Values(); };
  if (!can_use_mask) {
    out.emit_if(out.CreateAnd(addresses.is_strided, out.is_full()), emit_unmasked, emit_unstrided);
    return;
  }
  // Without mask registers, a masked store is slow.
  const bool needs_test = !out.gang.has_mask_registers() || isa<Constant>(out.mask.bits);
  out.emit_if(
      addresses.is_strided,
      [&] { return out.emit_if(needs_test ? out.is_full() : out.getFalse(), emit_unmasked, emit_masked); },
      emit_unstrided);
}

}  // namespace kiln::spmd
