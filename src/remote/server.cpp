// The server side of `kiln serve`. A client can run arbitrary code with the privileges of the user who logged in.
#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "driver/argument_records.h"
#include "driver/launch_device.h"
#include "kiln/module.h"
#include "kiln/remote.h"
#include "kiln/staged_arguments.h"
#include "remote/protocol.h"

namespace kiln {
namespace remote {
namespace {

constexpr std::chrono::milliseconds heartbeat_interval{250};

/// Thrown when the client closes the connection. It is not an `Error`, since there is no client to report it to.
struct ClientDisconnected {};

class DescriptorChannel final : public Channel {
 public:
  DescriptorChannel(int input, int output) : input_(input), output_(output) {}

  void read(std::span<char> bytes) override {
    while (!bytes.empty()) bytes = bytes.subspan(check_transfer(::read(input_, bytes.data(), bytes.size())));
  }
  void write(std::span<const char> bytes) override {
    while (!bytes.empty()) bytes = bytes.subspan(check_transfer(::write(output_, bytes.data(), bytes.size())));
  }

 private:
  static std::size_t check_transfer(ssize_t count) {
    if (count == 0 || (count < 0 && errno != EINTR)) throw ClientDisconnected();
    return std::max<ssize_t>(count, 0);
  }

  int input_, output_;
};

/// The `Host` of one request. It sends heartbeats for its lifetime, and stops a kernel whose client has disconnected.
class RequestHost final : public Host {
 public:
  explicit RequestHost(Channel& channel) : channel_(channel) {}

  void poll() override {
    if (is_disconnected_) throw ClientDisconnected();
  }
  void write(std::string_view text) override {
    const std::scoped_lock lock(mutex_);
    channel_.send({{"print", text}});
  }

 private:
  void send_heartbeats(const std::stop_token& stop_token) {
    std::condition_variable_any wakeup;
    std::unique_lock lock(mutex_);
    try {
      while (!wakeup.wait_for(lock, stop_token, heartbeat_interval, [&] { return stop_token.stop_requested(); }))
        channel_.send({{"alive", true}});
    } catch (const ClientDisconnected&) {
      is_disconnected_ = true;
    }
  }

  Channel& channel_;
  std::mutex mutex_;
  std::atomic<bool> is_disconnected_;
  std::jthread heartbeat_thread_{[this](const std::stop_token& stop_token) { send_heartbeats(stop_token); }};
};

class Server {
 public:
  explicit Server(Channel& channel) : channel_(channel) {}

  void serve_next_request() {
    const Record request = channel_.receive();
    for (const int id : request.value("release", std::vector<int>())) modules_.erase(id);
    Record reply;
    try {
      RequestHost host(channel_);
      reply["result"] = handle_request(request, host);
    } catch (const Record::exception&) {
      throw;
    } catch (const std::exception& error) {
      reply = {{"error", serialize_error(error)}};
      returned_arrays_.clear();
    }
    channel_.send(std::move(reply));
    for (const auto& [array, buffer] : std::exchange(returned_arrays_, {})) channel_.write(buffer.bytes());
  }

 private:
  struct ServerModule {
    Module module;
    Device device;
  };

  struct ReceivedArray {
    Array array;
    StagingBuffer buffer;
  };

  Record handle_request(const Record& request, Host& host) {
    const std::string kind = request.at("request");
    if (kind == "load") return load_module(request);
    check_record(modules_.contains(request.at("module")), "the request names a module that is not loaded");
    const auto& [module, device] = modules_.at(request.at("module"));
    if (kind == "stats") return device.stats();
    if (kind == "clear_stats") return device.clear_stats(), Record();
    if (kind == "trace") return format_trace(device, request.at("picture"));
    if (kind == "launch") return launch_kernel(module, device, request, host), Record();
    check_record(kind == "kernel", "the request has an unknown kind");
    const LinkedKernel kernel = module.get_kernel(request.at("name"));
    return {
        {"parameters", kernel.parameters()}, {"is_cuda", kernel.is_cuda()}, {"uses_threads", kernel.uses_threads()}};
  }

  Record load_module(const Record& request) {
    const auto requested_device = request.at("device").get<std::optional<DeviceSettings>>();
    const Module module = read_module(request.at("file").get_ref<const std::string&>(), request.at("name"),
                                      requested_device ? std::optional(requested_device->make_device()) : std::nullopt);
    // Each module gets a separate `Device` object, so that its statistics are separate.
    const Device device(module.device().target());
    modules_.emplace(++last_id_, ServerModule{module, device});
    return {{"module", last_id_}, {"device", device.name()}, {"kernels", module.kernel_names()}};
  }

  void skip_bytes(std::size_t count) {
    for (std::vector<char> bytes(1 << 16); count > 0; count -= std::min(count, bytes.size()))
      channel_.read(std::span(bytes).first(std::min(count, bytes.size())));
  }

  /// Receives the arrays of `arguments` with their original strides and alignment. Consumes all their bytes even if an
  /// allocation fails.
  std::map<std::size_t, ReceivedArray> receive_arrays(const Record& arguments) {
    std::map<std::size_t, ReceivedArray> arrays;
    std::exception_ptr failure;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (!arguments.at(i).contains("array") || arguments.at(i).at("first") != i) continue;
      ArrayView view = arguments.at(i).at("array");
      view.data = std::bit_cast<void*>(std::uintptr_t{arguments.at(i).at("offset").get<std::uint8_t>()});
      try {
        const Array array = allocate_like(view, Device("cpu"));
        channel_.read(arrays.emplace(i, ReceivedArray{array, StagingBuffer(array)}).first->second.buffer.bytes());
      } catch (const LaunchError&) {
        failure = std::current_exception();
        skip_bytes(get_minimal_copy_view(view).size() * get_dtype_size(get_minimal_copy_view(view).dtype));
      }
    }
    if (failure) std::rethrow_exception(failure);
    return arrays;
  }

  void launch_kernel(const Module& module, const Device& device, const Record& request, Host& host) {
    const std::map<std::size_t, ReceivedArray> arrays = receive_arrays(request.at("arguments"));
    for (const auto& [argument_index, received_array] : arrays) received_array.buffer.copy_to_array(&host);
    std::vector<Argument> arguments;
    for (const Record& argument : request.at("arguments")) {
      if (!argument.contains("array")) {
        arguments.emplace_back(argument.at("constant").get<Constant>());
        continue;
      }
      check_record(arrays.contains(argument.at("first")), "an argument refers to an array that was not sent");
      const ReceivedArray& received_array = arrays.at(argument.at("first"));
      std::get<ArrayView>(arguments.emplace_back(received_array.array.view())).read_only = argument.at("read_only");
      if (argument.at("returned")) returned_arrays_.push_back(received_array);
    }
    const LinkedKernel kernel = module.get_kernel(request.at("name"));
    check_record(arguments.size() == kernel.parameters().size(),
                 "the number of arguments differs from the kernel's number of parameters");
    const DeviceScope scope(device);
    const StagedArguments moved_arguments(kernel.parameters(), arguments, device, &host);
    kernel.launch(request.at("grid"), moved_arguments.arguments(), &host);
    device.synchronize(&host);
    moved_arguments.copy_back(&host);
    for (const ReceivedArray& received_array : returned_arrays_) received_array.buffer.copy_from_array(&host);
  }

  Channel& channel_;
  std::map<int, ServerModule> modules_;
  int last_id_ = 0;
  std::vector<ReceivedArray> returned_arrays_;  ///< The arrays that follow the current reply.
};

}  // namespace
}  // namespace remote

void serve(int input_fd, int output_fd) {
  remote::DescriptorChannel channel(input_fd, output_fd);
  remote::Server server(channel);
  try {
    channel.write(std::string(remote::greeting) + remote::protocol_version);
    for (;;) server.serve_next_request();
  } catch (const remote::ClientDisconnected&) {
    return;
  } catch (const Record::exception& error) {
    throw_error<LaunchError>({}, "bad-request", "malformed request; expected the protocol of `kiln.connect`: {}",
                             error.what());
  }
}

}  // namespace kiln
