// Streams and events. No work is ever pending, so a stream has no state, and an event is a time.
#pragma once

#include <chrono>
#include <optional>

#include "errors.h"

struct CUstream_st {};

struct CUevent_st {
  bool has_timing;
  std::optional<std::chrono::steady_clock::time_point> time;
};

namespace kiln::cudart {

inline cudaError_t check_event(cudaEvent_t event) { return require(event != nullptr, cudaErrorInvalidResourceHandle); }

extern "C" {

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return return_value(stream, new CUstream_st); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) { return cudaStreamCreate(stream); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int /*priority*/) {
  return cudaStreamCreate(stream);
}
cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) { return finish_call(); }
cudaError_t cudaStreamQuery(cudaStream_t /*stream*/) { return finish_call(); }
cudaError_t cudaStreamWaitEvent(cudaStream_t /*stream*/, cudaEvent_t event, unsigned /*flags*/) {
  return check_event(event);
}
cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  return return_value(status, cudaStreamCaptureStatusNone);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  if (stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread)
    return require(false, cudaErrorInvalidResourceHandle);
  delete stream;
  return finish_call();
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest_priority, int* highest_priority) {
  for (int* priority : {lowest_priority, highest_priority}) {
    if (priority != nullptr) *priority = 0;
  }
  return finish_call();
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned /*flags*/) {
  callback(stream, sticky_error, data);
  return finish_call();
}

cudaError_t cudaLaunchHostFunc(cudaStream_t /*stream*/, cudaHostFn_t function, void* data) {
  if (sticky_error == cudaSuccess) function(data);
  return finish_call();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return return_value(event, new CUevent_st{(flags & cudaEventDisableTiming) == 0, {}});
}
cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return check_event(event); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return check_event(event); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const cudaError_t error = check_event(event);
  delete event;
  return error;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t /*stream*/) {
  if (event != nullptr && event->has_timing) event->time = std::chrono::steady_clock::now();
  return check_event(event);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (start == nullptr || end == nullptr || !start->time || !end->time) return check_event(nullptr);
  return return_value(milliseconds, std::chrono::duration<double, std::milli>(*end->time - *start->time).count());
}
}

}  // namespace kiln::cudart
