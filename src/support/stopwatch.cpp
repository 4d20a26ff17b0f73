#include "support/stopwatch.h"

namespace kiln {
namespace {

thread_local const StageObserver* current_observer = nullptr;

}  // namespace

StageObserver::StageObserver(Callback callback) : callback_(std::move(callback)) { current_observer = this; }
StageObserver::~StageObserver() { current_observer = nullptr; }
const StageObserver* StageObserver::get_current() { return current_observer; }

}  // namespace kiln
