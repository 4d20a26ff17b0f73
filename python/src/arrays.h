// Zero-copy views of Python arrays.
#pragma once

#include <nanobind/nanobind.h>

#include <bit>
#include <memory>
#include <string_view>
#include <vector>

#include "kiln/error.h"
#include "kiln/memory.h"

namespace kiln::python {

namespace nb = nanobind;

/// The objects that keep exported memory alive. Must be destroyed with the GIL held.
using Exports = std::vector<std::shared_ptr<void>>;

/// The native part of `kiln.Array`.
struct ArrayObject {
  Array array;
  /// The imported array, if it has state that each use must read again: a stream, autograd flags or a mask.
  nb::object source;
};

enum class Access : std::uint8_t { Elements, MetadataOnly };

/// Fills `view` and returns true if `object` is an array. Throws LaunchError, naming `parameter`, for an
/// unsupported array. The view is valid while `object` and `exports` live.
bool view_array(nb::handle object, std::string_view parameter, ArrayView& view, Exports& exports,
                Access access = Access::Elements);
/// Like `view_array`, but throws LaunchError unless `object` is an array.
ArrayView require_array(nb::handle object, std::string_view parameter, Exports& exports);

/// Returns an array that aliases the memory of `object` and keeps it alive.
ArrayObject import_array(nb::handle object);

bool is_torch_tensor(nb::handle object);

/// Increments the version counter if `object` is a PyTorch tensor or a view of one.
void mark_written(nb::handle object);

/// Calls `write`, and then `mark` unless the type of its exception shows that nothing was written.
template <class Write, class Mark>
void write_and_mark(const Write& write, const Mark& mark) {
  try {
    write();
  } catch (const LaunchError&) {
    throw;
  } catch (const CompileError&) {
    throw;
  } catch (...) {
    mark();
    throw;
  }
  mark();
}

/// Converts a DLPack stream number, in which 1 is the default stream, to a `CUstream`.
inline void* to_stream(std::uintptr_t number) { return number == 1 ? nullptr : std::bit_cast<void*>(number); }

}  // namespace kiln::python
