#include "runtime/c_values.h"

#include <algorithm>

#include "support/diagnostic.h"

namespace kiln::runtime {
namespace {

static_assert(KILN_FLOAT64 == static_cast<int>(DType::Float64));

thread_local std::string last_error_message;
thread_local kiln_status last_error_status = KILN_OK;

kiln_status record_error(kiln_status kind, const char* text) {
  last_error_message = text;
  return last_error_status = kind;
}

}  // namespace

DType dtype_from_c(std::int32_t dtype) {
  if (dtype < 0 || dtype > KILN_FLOAT64)
    throw_error<LaunchError>({}, "wrong-dtype", "{} is not a valid `kiln_dtype`", dtype);
  return static_cast<DType>(dtype);
}

ArrayView from_c(const kiln_array* array) {
  if (array == nullptr || array->rank < 0 || (array->rank > 0 && array->shape == nullptr))
    throw_error<LaunchError>({}, "bad-array", "a `kiln_array` is null, or has a negative `rank` or a null `shape`");
  ArrayView view(array->data, dtype_from_c(array->dtype), std::span(array->shape, array->rank));
  if (array->data == nullptr && view.size() != 0)
    throw_error<LaunchError>({}, "bad-array", "an array's `data` is null");
  if (array->strides != nullptr) std::copy_n(array->strides, view.rank, view.strides.begin());
  if (array->place > 0) view.gpu_index = array->place - 1;
  view.read_only = array->read_only != 0;
  return view;
}

Grid from_c(const kiln_grid* grid) {
  if (grid == nullptr) return {};
  Grid result(grid->blocks[0], grid->blocks[1], grid->blocks[2]);
  if (std::to_array(grid->threads) != Extents{}) result.threads = std::to_array(grid->threads);
  result.shared_bytes = grid->shared_bytes;
  return result;
}

kiln_status get_last_status() { return last_error_status; }

}  // namespace kiln::runtime

const char* kiln_last_error() { return kiln::runtime::last_error_message.c_str(); }

kiln_status kiln_record_current_exception() noexcept {
  using namespace kiln;
  using runtime::record_error;
  try {
    throw;
  } catch (const KernelError& error) {
    return record_error(KILN_KERNEL_ERROR, error.what());
  } catch (const LaunchError& error) {
    return record_error(KILN_LAUNCH_ERROR, error.what());
  } catch (const CompileError& error) {
    return record_error(KILN_COMPILE_ERROR, error.what());
  } catch (const ScheduleError& error) {
    return record_error(KILN_COMPILE_ERROR, error.what());
  } catch (const std::exception& error) {
    return record_error(KILN_OTHER_ERROR, error.what());
  } catch (...) {
    return record_error(KILN_OTHER_ERROR, "unknown exception, not derived from std::exception");
  }
}
