// RAII guards that acquire and release the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace kiln::python {

/// Calls `acquire`. During finalisation, Python terminates a daemon thread that requests the GIL by unwinding its
/// stack, which would abort the process. The thread blocks until exit instead, as it does from Python 3.14.
template <class Acquire>
auto acquire_or_block(const Acquire& acquire) noexcept {
  try {
    return acquire();
  } catch (...) {
    for (;;) pause();
  }
}

class GilAcquire {
 public:
  GilAcquire() = default;
  ~GilAcquire() { PyGILState_Release(state_); }
  GilAcquire(const GilAcquire&) = delete;
  GilAcquire& operator=(const GilAcquire&) = delete;

 private:
  PyGILState_STATE state_ = acquire_or_block(PyGILState_Ensure);
};

class GilRelease {
 public:
  GilRelease() = default;
  ~GilRelease() {
    acquire_or_block([&] { PyEval_RestoreThread(state_); });
  }
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace kiln::python
