// The client side of `kiln serve`.
#include <mutex>
#include <regex>

#include "driver/argument_records.h"
#include "driver/func_state.h"
#include "kiln/files.h"
#include "kiln/remote.h"
#include "kiln/staged_arguments.h"
#include "remote/child_process.h"
#include "support/large_stack.h"
#include "support/text.h"

namespace kiln {
namespace remote {

class Client {
 public:
  Client(const std::vector<std::string>& command, double timeout, Host* host) : child_(command, timeout) {
    // Skip any banner that a login script prints before the greeting.
    constexpr std::size_t max_banner_bytes = 64 << 10;
    child_.host = host;
    char byte = 0;
    for (std::string received_text; !received_text.ends_with(greeting); received_text += byte) {
      if (received_text.size() > max_banner_bytes)
        child_.throw_connection_lost("did not receive the greeting of `kiln serve`");
      child_.read({&byte, 1});
    }
    child_.read({&byte, 1});
    if (byte != protocol_version)
      child_.throw_connection_lost(
          "reached a server with another version of Kiln; install the same version on both machines");
  }

  /// Sends `request` followed by the arrays in `inputs`, receives the result followed by the arrays in `outputs`, and
  /// returns `parse_result(result)`.
  template <class ParseResult>
  auto send_request(Record request, Host* host, const ParseResult& parse_result,
                    std::span<const StagingBuffer> inputs = {}, std::span<const StagingBuffer> outputs = {}) {
    std::unique_lock lock(request_mutex_, std::defer_lock);
    while (!lock.try_lock_for(std::chrono::milliseconds(50))) Host::get_or_default(host).poll();
    child_.host = host;
    if (const std::scoped_lock release_lock(release_mutex_); !released_modules_.empty())
      request["release"] = std::exchange(released_modules_, {});
    try {
      const Record reply = exchange_messages(std::move(request), inputs, outputs);
      if (reply.contains("error")) throw_remote_error(reply.at("error"));
      return parse_result(reply.at("result"));
    } catch (const Record::exception& error) {
      child_.throw_connection_lost(fmt::format("received a malformed reply ({})", error.what()));
    }
  }

  /// Queues the release of `module` for the next request, so that destroying a handle never blocks.
  void release_module(int module) {
    const std::scoped_lock release_lock(release_mutex_);
    released_modules_.push_back(module);
  }

  void close() {
    child_.is_cancelled = true;
    const std::scoped_lock lock(request_mutex_);
    child_.stop();
  }

 private:
  Record exchange_messages(Record request, std::span<const StagingBuffer> inputs,
                           std::span<const StagingBuffer> outputs) {
    try {
      child_.send(std::move(request));
      for (const StagingBuffer& buffer : inputs) child_.write(buffer.bytes());
      for (;;) {
        Record reply = child_.receive();
        if (reply.contains("print")) Host::get_or_default(child_.host).write(reply.at("print").get<std::string>());
        if (reply.contains("print") || reply.contains("alive")) continue;
        for (const StagingBuffer& buffer : outputs.first(reply.contains("error") ? 0 : outputs.size()))
          child_.read(buffer.bytes());
        return reply;
      }
    } catch (const Record::exception&) {
      throw;
    } catch (...) {
      // The client and the server are now out of sync.
      child_.stop();
      throw;
    }
  }

  ChildProcess child_;
  std::timed_mutex request_mutex_;
  std::mutex release_mutex_;
  std::vector<int> released_modules_;
};

struct LoadedModule {
  std::shared_ptr<Client> client;
  int id;
  std::string device;
  std::vector<std::string> kernels;

  ~LoadedModule() { client->release_module(id); }

  template <class Result>
  Result send_request(Record request, Host* host) const {
    request["module"] = id;
    return client->send_request(std::move(request), host, [](const Record& result) { return result.get<Result>(); });
  }
};

}  // namespace remote

namespace {

std::vector<std::string> make_ssh_command(const std::string& url, const std::vector<std::string>& options) {
  return ensure_sufficient_stack([&] {
    std::smatch groups;
    if (url.size() > 4096 || !std::regex_match(url, groups, std::regex(R"((ssh://[^/ ]+)(/~[\w.-]*(?=/.))?(/.*)?)")))
      throw_error<LaunchError>({}, "cannot-connect", R"({} is not of the form "ssh://user@host")", quote_string(url));
    const std::string path = groups.length(3) > 1 ? groups.str(3).substr(groups[2].matched ? 1 : 0) : "kiln";
    // The remote shell parses the command. It expands `~` and `~user` only up to an unquoted slash.
    const std::string home = groups[2].matched ? groups.str(2).substr(1) + "/" : "";
    const std::string quoted_path = home + "'" + std::regex_replace(path, std::regex("'"), R"('\'')") + "'";
    // `ssh` rejects a command if the host's configuration has one too.
    std::vector<std::string> command{"ssh", "-T", "-oRemoteCommand=none"};
    command.insert(command.end(), options.begin(), options.end());
    command.insert(command.end(), {"--", groups.str(1), quoted_path + " serve"});
    return command;
  });
}

}  // namespace

Connection::Connection(const std::string& url, const ConnectOptions& options, Host* host)
    : Connection(from_command(make_ssh_command(url, options.ssh_options), options.timeout, host)) {}

Connection Connection::from_command(const std::vector<std::string>& command, double timeout, Host* host) {
  if (command.empty() || !(timeout >= 1))
    throw_error<LaunchError>({}, "cannot-connect", "a connection needs a command, and a timeout of at least 1 second");
  return Connection(std::make_shared<remote::Client>(command, timeout, host));
}

void Connection::close() const { client_->close(); }

RemoteModule Connection::load(const std::filesystem::path& path, const std::optional<DeviceChoice>& device,
                              Host* host) const {
  Record request{{"request", "load"}, {"file", read_file(path)}, {"name", path.string()}, {"device", nullptr}};
  if (const auto* name = device ? std::get_if<std::string>(&*device) : nullptr)
    request["device"] = DeviceSettings{*name};
  if (const auto* local_device = device ? std::get_if<Device>(&*device) : nullptr)
    request["device"] = DeviceSettings::from_device(*local_device);
  return client_->send_request(std::move(request), host, [&](const Record& result) {
    return RemoteModule(std::shared_ptr<const remote::LoadedModule>(
        new remote::LoadedModule{client_, result.at("module"), result.at("device"), result.at("kernels")}));
  });
}

const std::vector<std::string>& RemoteModule::kernel_names() const { return module_->kernels; }

RemoteKernel RemoteModule::get_kernel(const std::string& name, Host* host) const {
  return module_->client->send_request({{"request", "kernel"}, {"module", module_->id}, {"name", name}}, host,
                                       [&](const Record& result) {
                                         RemoteKernel kernel;
                                         kernel.module_ = module_;
                                         kernel.name_ = name;
                                         kernel.parameters_ = result.at("parameters");
                                         kernel.is_cuda_ = result.at("is_cuda");
                                         kernel.uses_threads_ = result.at("uses_threads");
                                         return kernel;
                                       });
}

void RemoteKernel::launch(Grid grid, Arguments arguments, Host* host) const {
  std::vector<Argument> storage;
  arguments = append_default_arguments(name_, parameters_, arguments, storage);
  const std::vector<bool> is_output = find_outputs(parameters_, arguments);
  Record request{
      {"request", "launch"}, {"module", module_->id}, {"name", name_}, {"grid", grid}, {"arguments", Record::array()}};
  std::vector<remote::StagingBuffer> sent_buffers;
  std::vector<remote::StagingBuffer> returned_buffers;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto* view = std::get_if<ArrayView>(&arguments[i]);
    if (view == nullptr) {
      const auto& constant = std::get<Constant>(arguments[i]);
      if (is_cuda_ && parameters_[i].read && constant.as<Opaque>() != nullptr)
        throw_error<LaunchError>({}, "wrong-argument-type",
                                 "`{}` must be an array, since a raw address is not valid on another machine",
                                 parameters_[i].name);
      request["arguments"].push_back({{"constant", constant}});
      continue;
    }
    const std::size_t first_index = find_first_identical_view(arguments, i);
    request["arguments"].push_back({{"array", *view},
                                    {"offset", std::bit_cast<std::uintptr_t>(view->data) % 64},
                                    {"first", first_index},
                                    {"read_only", view->read_only},
                                    {"returned", static_cast<bool>(is_output[i])}});
    if (first_index == i) sent_buffers.emplace_back(*view).copy_from_array(host);
    if (is_output[i]) returned_buffers.push_back(sent_buffers.back());
  }
  module_->client->send_request(std::move(request), host, [](const Record&) {}, sent_buffers, returned_buffers);
  for (const remote::StagingBuffer& buffer : returned_buffers) buffer.copy_to_array(host);
}

const std::string& RemoteDevice::name() const { return module_->device; }

std::map<std::string, std::int64_t> RemoteDevice::stats(Host* host) const {
  return module_->send_request<std::map<std::string, std::int64_t>>({{"request", "stats"}}, host);
}

void RemoteDevice::clear_stats(Host* host) const {
  module_->send_request<std::nullptr_t>({{"request", "clear_stats"}}, host);
}

void RemoteDevice::save_trace(const std::filesystem::path& path, Host* host) const {
  write_file(path, {module_->send_request<std::string>(
                       {{"request", "trace"}, {"picture", runtime::Trace::is_svg_path(path)}}, host)});
}

}  // namespace kiln
