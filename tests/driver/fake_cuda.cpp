// A fake libcuda.so.1 with two GPUs that run no code. It logs every call, and rejects those that NVIDIA's
// documentation forbids.
#include <cuda.h>
#include <elf.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/gpu/driver.h"

// cuda.h declares only the newer version of this function, and drivers export both.
#undef cuEventElapsedTime
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);

namespace {

using Id = std::uintptr_t;
using LaunchHook = void (*)(void** parameters);

constexpr int gpu_count = 2;
constexpr int multiprocessor_count = 4;
/// An address that is invalid on the host.
constexpr CUdeviceptr first_address = 1ULL << 60;

struct Object {
  std::string kind;
  Id context;
  std::string name;                              ///< Set for a function.
  std::map<std::string, CUdeviceptr> variables;  ///< Set for a module.
  std::set<std::string> functions;
  unsigned flags = 0;
  unsigned max_dynamic_shared_bytes = 48 << 10;
};

struct State {
  std::recursive_mutex lock;
  bool is_started = false, has_pools = true;
  std::atomic<bool> is_stalled;  ///< Whether a non-blocking stream has unfinished work.
  std::map<Id, Object> objects;
  Id last_id = 100;
  std::map<CUdeviceptr, std::vector<char>> memory;
  CUdeviceptr next_address = first_address;
  std::string log;
  std::string failing_prefix;
  int calls_before_failure = -1, injected_result = 0;
  Id capturing_stream = 0;
  LaunchHook hook = nullptr;
};

State& state = *new State();
/// The current thread's context stack. A context's ID is its GPU's ordinal plus one.
thread_local std::vector<Id> contexts;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

template <class Handle>
Id to_id(Handle handle) {
  return reinterpret_cast<Id>(handle);
}

void require(bool condition, CUresult error = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw error;
}

Id get_current_context() {
  require(!contexts.empty(), CUDA_ERROR_INVALID_CONTEXT);
  return contexts.back();
}

template <class Handle>
Object& create_object(Handle* handle, const char* kind) {
  Object& object = state.objects[state.last_id + 1] = {kind, get_current_context()};
  *handle = std::bit_cast<Handle>(++state.last_id);
  return object;
}

template <class Handle>
Object& find_object(Handle handle, const char* kind, bool is_current = true) {
  const auto it = state.objects.find(to_id(handle));
  require(it != state.objects.end() && it->second.kind == kind, CUDA_ERROR_INVALID_HANDLE);
  require(!is_current || it->second.context == get_current_context(), CUDA_ERROR_INVALID_HANDLE);
  return it->second;
}

template <class Handle>
void destroy_object(Handle handle, const char* kind) {
  find_object(handle, kind);
  state.objects.erase(to_id(handle));
}

void validate_stream(CUstream stream) {
  get_current_context();
  if (stream != nullptr && stream != CU_STREAM_PER_THREAD) find_object(stream, "stream");
  const bool is_blocking_captured =
      state.capturing_stream != 0 && state.objects.at(state.capturing_stream).flags != CU_STREAM_NON_BLOCKING;
  require(stream != nullptr || !is_blocking_captured, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

/// Rejects a call that is unsafe during a capture, unless it is on the captured stream or the mode is relaxed.
void require_relaxed_mode(CUstream stream = nullptr) {
  require(state.capturing_stream == 0 || state.capturing_stream == to_id(stream) ||
              capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED,
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void synchronize_context() {
  get_current_context();
  require(state.capturing_stream == 0, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUdeviceptr allocate(std::size_t bytes) {
  require(bytes <= 1U << 30, CUDA_ERROR_OUT_OF_MEMORY);
  state.memory[state.next_address].assign(bytes, 'x');
  return std::exchange(state.next_address, state.next_address + (1ULL << 32));
}

char* get_host_bytes(CUdeviceptr address, std::size_t count) {
  const auto it = state.memory.find(address >> 32 << 32);
  require(it != state.memory.end() && address - it->first + count <= it->second.size());
  return it->second.data() + (address - it->first);
}

void read_symbols(const char* image, Object& module) {
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(image);
  const auto* sections = reinterpret_cast<const Elf64_Shdr*>(image + header->e_shoff);
  const auto* table = std::find_if(sections, sections + header->e_shnum,
                                   [](const Elf64_Shdr& section) { return section.sh_type == SHT_SYMTAB; });
  for (std::size_t i = 0; i < table->sh_size / sizeof(Elf64_Sym); ++i) {
    const Elf64_Sym& symbol = reinterpret_cast<const Elf64_Sym*>(image + table->sh_offset)[i];
    const std::string name = image + sections[table->sh_link].sh_offset + symbol.st_name;
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) module.functions.insert(name);
    if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT || symbol.st_size == 0) continue;
    const CUdeviceptr address = module.variables[name] = allocate(symbol.st_size);
    const Elf64_Shdr& section = sections[symbol.st_shndx];
    std::memset(get_host_bytes(address, symbol.st_size), 0, symbol.st_size);
    if (section.sh_type == SHT_PROGBITS)
      std::memcpy(get_host_bytes(address, symbol.st_size), image + section.sh_offset + symbol.st_value, symbol.st_size);
  }
}

int compute_resident_blocks(unsigned threads) { return static_cast<int>(std::min(2048 / threads, 32U)); }

/// Runs `body` and logs one line: `function`, its result, and the `fields` that the tests inspect.
template <class Body, class... Fields>
CUresult run_logged_call(const std::string& function, const Body& body, Fields... fields) {
  const std::scoped_lock lock(state.lock);
  auto result = CUDA_SUCCESS;
  const bool is_counted = function.starts_with(state.failing_prefix) && state.calls_before_failure >= 0;
  const bool is_injected = is_counted && state.calls_before_failure == 0;
  if (is_counted) --state.calls_before_failure;
  try {
    require(!is_injected, static_cast<CUresult>(state.injected_result));
    require(state.is_started || function == "cuInit", CUDA_ERROR_NOT_INITIALIZED);
    body();
  } catch (const CUresult error) {  // NOLINT(misc-throw-by-value-catch-by-reference)
    result = error;
  }
  state.log += function + " " + std::to_string(is_injected ? -result : result);
  ((state.log += " " + std::to_string(fields)), ...);
  state.log += "\n";
  return result;
}

CUresult launch(const char* name, CUfunction function, std::array<unsigned, 3> grid, std::array<unsigned, 3> block,
                unsigned shared_bytes, CUstream stream, void** parameters, bool is_cooperative) {
  const auto body = [&] {
    validate_stream(stream);
    const unsigned threads = block[0] * block[1] * block[2];
    require(shared_bytes <= find_object(function, "function").max_dynamic_shared_bytes && threads > 0 &&
            threads <= 1024);
    require(block[2] <= 64 && std::ranges::min(grid) > 0 && grid[0] < 1U << 31 && std::max(grid[1], grid[2]) < 65536);
    require(!is_cooperative || std::cmp_less_equal(grid[0] * grid[1] * grid[2],
                                                   compute_resident_blocks(threads) * multiprocessor_count),
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    if (state.hook != nullptr) state.hook(parameters);
  };
  return run_logged_call(name, body, to_id(stream), contexts.empty() ? 0 : contexts.back() - 1, grid[0], grid[1],
                         grid[2], block[0], block[1], block[2], shared_bytes);
}

// Checks that Kiln's declarations are ABI-compatible with those of cuda.h.

template <class T>
constexpr std::size_t pointee_size = [] {
  using Pointee = std::remove_pointer_t<T>;
  if constexpr (std::is_pointer_v<T> && requires { sizeof(Pointee); }) return sizeof(Pointee);
  return 0UL;
}();
/// Kiln treats a tensor map as untyped memory.
template <>
constexpr std::size_t pointee_size<CUtensorMap*> = 0;

template <class... KilnParams, class... DriverParams>
constexpr bool are_abi_compatible(void (* /*kiln_function*/)(KilnParams...),
                                  CUresult (* /*driver_function*/)(DriverParams...)) {
  return ((sizeof(KilnParams) == sizeof(DriverParams) && pointee_size<KilnParams> == pointee_size<DriverParams>) &&
          ...);
}

using namespace kiln::gpu;
#define KILN_CHECK(name, exported, ...) \
  static_assert(are_abi_compatible(static_cast<void (*)(__VA_ARGS__)>(nullptr), &(exported)));
KILN_DRIVER_FUNCTIONS(KILN_CHECK)

constexpr bool is_equal(int kiln_value, int driver_value) { return kiln_value == driver_value; }
static_assert(is_equal(OutOfMemory, CUDA_ERROR_OUT_OF_MEMORY) && is_equal(NotInitialized, CUDA_ERROR_NOT_INITIALIZED) &&
              is_equal(NoDevice, CUDA_ERROR_NO_DEVICE) && is_equal(NotFound, CUDA_ERROR_NOT_FOUND) &&
              is_equal(NotReady, CUDA_ERROR_NOT_READY) && is_equal(RelaxedCapture, CU_STREAM_CAPTURE_MODE_RELAXED) &&
              is_equal(event_disable_timing_flag, CU_EVENT_DISABLE_TIMING) &&
              is_equal(portable_and_mapped_flags, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

/// Returns the calls logged since the last call, and clears the log.
const char* fake_log() {
  static std::string last_log;
  return (last_log = std::exchange(state.log, "")).c_str();
}

/// Makes one call return `result`: among functions named `prefix`*, the one after `calls_before` more calls.
void fake_fail(const char* prefix, int calls_before, int result) {
  std::tie(state.failing_prefix, state.calls_before_failure, state.injected_result) =
      std::tuple(prefix, calls_before, result);
}

long fake_resources() {
  const auto is_owned = [](const auto& entry) {
    return entry.second.kind != "function" && entry.second.kind != "pool";
  };
  return std::ranges::count_if(state.objects, is_owned) + std::ssize(state.memory) + std::ssize(contexts);
}

void fake_capture(Id stream) { state.capturing_stream = stream; }
void fake_set_non_blocking(Id stream) { state.objects.at(stream).flags = CU_STREAM_NON_BLOCKING; }
void fake_stall(bool is_stalled) { state.is_stalled = is_stalled; }
void fake_disable_pools() { state.has_pools = false; }
void fake_on_launch(LaunchHook hook) { state.hook = hook; }
char* fake_bytes(CUdeviceptr address) { return get_host_bytes(address, 0); }

CUdeviceptr fake_newest_variable(const char* name) {
  CUdeviceptr newest = 0;
  for (const auto& [id, object] : state.objects)
    newest = object.variables.contains(name) ? object.variables.at(name) : newest;
  return newest;
}

CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult /*error*/, const char** name) { return *name = "CUDA_ERROR_FAKE", CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult /*error*/, const char** text) { return *text = "fake error", CUDA_SUCCESS; }

CUresult cuInit(unsigned flags) {
  return run_logged_call(__func__, [&] { require(flags == 0), state.is_started = true; });
}

CUresult cuDeviceGetCount(int* count) {
  return run_logged_call(__func__, [&] { *count = gpu_count; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return run_logged_call(__func__, [&] { require(ordinal >= 0 && ordinal < gpu_count), *device = ordinal; });
}

/// GPU 0 has the attributes of an H100, and GPU 1 those of an A100.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const std::map<int, int> attributes{
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, multiprocessor_count},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9 - device},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
      {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, state.has_pools ? 1 : 0},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, (227 - (64 * device)) << 10}};
  return run_logged_call(__func__, [&] { require(attributes.contains(attribute)), *value = attributes.at(attribute); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return run_logged_call(__func__, [&] { *context = std::bit_cast<CUcontext>(static_cast<Id>(device) + 1); });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return *context = std::bit_cast<CUcontext>(contexts.empty() ? 0 : contexts.back()), CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) { return contexts.push_back(to_id(context)), CUDA_SUCCESS; }

CUresult cuCtxPopCurrent(CUcontext* context) {
  cuCtxGetCurrent(context);
  return contexts.empty() ? CUDA_ERROR_INVALID_CONTEXT : (contexts.pop_back(), CUDA_SUCCESS);
}

CUresult cuCtxSynchronize() {
  while (state.is_stalled) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return run_logged_call(__func__, synchronize_context);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return std::swap(*mode, capture_mode), CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return run_logged_call(__func__, [&] {
    require(state.has_pools, CUDA_ERROR_NOT_SUPPORTED);
    require(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED && properties->handleTypes == 0 &&
            properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE && properties->win32SecurityAttributes == nullptr);
    create_object(pool, "pool").context = properties->location.id + 1;
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* /*value*/) {
  return run_logged_call(__func__,
                         [&] { find_object(pool, "pool"), require(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD); });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) {
  return run_logged_call(
      __func__,
      [&] {
        validate_stream(stream), require_relaxed_mode(stream), find_object(pool, "pool"), *address = allocate(bytes);
      },
      to_id(stream), bytes);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return run_logged_call(
      __func__,
      [&] { validate_stream(stream), require_relaxed_mode(stream), require(state.memory.erase(address) == 1); },
      to_id(stream));
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return run_logged_call(
      __func__, [&] { get_current_context(), require_relaxed_mode(), *address = allocate(bytes); }, bytes);
}

/// Synchronises the context, as the real driver does.
CUresult cuMemFree(CUdeviceptr address) {
  return run_logged_call(__func__, [&] { synchronize_context(), require(state.memory.erase(address) == 1); });
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return run_logged_call(__func__,
                         [&] { synchronize_context(), *memory = std::memset(std::malloc(bytes), 'x', bytes); });
}

CUresult cuMemcpyHtoD(CUdeviceptr destination, const void* source, size_t bytes) {
  return run_logged_call(
      __func__, [&] { synchronize_context(), std::memcpy(get_host_bytes(destination, bytes), source, bytes); }, bytes);
}

CUresult cuMemcpyDtoH(void* destination, CUdeviceptr source, size_t bytes) {
  return run_logged_call(
      __func__, [&] { synchronize_context(), std::memcpy(destination, get_host_bytes(source, bytes), bytes); }, bytes);
}

CUresult cuMemsetD8Async(CUdeviceptr destination, unsigned char value, size_t bytes, CUstream stream) {
  return run_logged_call(
      __func__, [&] { validate_stream(stream), std::memset(get_host_bytes(destination, bytes), value, bytes); },
      to_id(stream));
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType data_type, cuuint32_t rank, void* /*data*/,
                                const cuuint64_t* shape, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* /*steps*/, CUtensorMapInterleave /*interleave*/,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                                CUtensorMapFloatOOBfill /*fill*/) {
  return run_logged_call(
      __func__, [&] { *map = {}; }, static_cast<int>(data_type), rank, shape[0], strides[0], box[0],
      static_cast<int>(swizzle));
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  return run_logged_call(__func__, [&] { create_object(stream, "stream"); });
}

CUresult cuStreamDestroy(CUstream stream) {
  return run_logged_call(__func__, [&] { destroy_object(stream, "stream"); }, to_id(stream));
}

CUresult cuStreamQuery(CUstream stream) {
  return run_logged_call(__func__, [&] { validate_stream(stream), synchronize_context(); }, to_id(stream));
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return run_logged_call(
      __func__, [&] { validate_stream(stream), find_object(event, "event", false), require(flags == 0); },
      to_id(stream));
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const bool is_active = state.capturing_stream != 0 && state.capturing_stream == to_id(stream);
  *status = is_active ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return run_logged_call(__func__, [&] { validate_stream(stream); }, to_id(stream));
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return run_logged_call(__func__, [&] { create_object(event, "event").flags = flags; });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const auto body = [&] {
    validate_stream(stream), find_object(event, "event");
    require(state.capturing_stream == 0 || state.capturing_stream == to_id(stream),
            CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  };
  return run_logged_call(__func__, body, to_id(stream));
}

CUresult cuEventQuery(CUevent event) {
  return run_logged_call(__func__, [&] { find_object(event, "event"), synchronize_context(); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return run_logged_call(__func__, [&] {
    require((find_object(start, "event").flags | find_object(end, "event").flags) == CU_EVENT_DEFAULT,
            CUDA_ERROR_INVALID_HANDLE);
    *milliseconds = 250;
  });
}

CUresult cuEventDestroy(CUevent event) {
  return run_logged_call(__func__, [&] { destroy_object(event, "event"); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return run_logged_call(__func__, [&] {
    require(std::memcmp(image, ELFMAG, SELFMAG) == 0, CUDA_ERROR_INVALID_IMAGE);
    read_symbols(static_cast<const char*>(image), create_object(module, "module"));
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return run_logged_call(__func__, [&] {
    synchronize_context();
    for (const auto& [name, address] : find_object(module, "module").variables) state.memory.erase(address);
    destroy_object(module, "module");
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return run_logged_call(__func__, [&] {
    require(find_object(module, "module").functions.contains(name), CUDA_ERROR_NOT_FOUND);
    create_object(function, "function").name = name;
  });
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* /*bytes*/, CUmodule module, const char* name) {
  return run_logged_call(__func__, [&] {
    require(find_object(module, "module").variables.contains(name), CUDA_ERROR_NOT_FOUND);
    *address = find_object(module, "module").variables.at(name);
  });
}

/// A kernel named "narrow" is limited to 64 threads per block, as if by its register usage.
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return run_logged_call(__func__, [&] {
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK || attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    const int threads = find_object(function, "function").name == "narrow" ? 64 : 1024;
    *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? threads : 0;
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return run_logged_call(__func__, [&] {
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
            value <= (get_current_context() == 1 ? 227 : 163) << 10);
    find_object(function, "function").max_dynamic_shared_bytes = value;
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t /*shared_bytes*/) {
  return run_logged_call(__func__,
                         [&] { find_object(function, "function"), *blocks = compute_resident_blocks(threads); });
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                        unsigned depth, unsigned shared_bytes, CUstream stream, void** parameters, void** /*extra*/) {
  return launch(__func__, function, {x, y, z}, {width, height, depth}, shared_bytes, stream, parameters, false);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned width,
                                   unsigned height, unsigned depth, unsigned shared_bytes, CUstream stream,
                                   void** parameters) {
  return launch(__func__, function, {x, y, z}, {width, height, depth}, shared_bytes, stream, parameters, true);
}
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
