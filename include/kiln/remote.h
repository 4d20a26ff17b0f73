// Running saved modules on another machine. All handles are cheap to copy; a connection serializes concurrent calls.
//
//   const kiln::Connection remote("ssh://user@host");
//   remote.load("softmax.kiln").get_kernel("softmax")[56](x, y);
//
// A server error is rethrown on the client with the same class. If the connection closes or times out, calls throw an
// `Error` of kind "connection-lost". An exception from a `Host` callback also closes the connection.
#pragma once

#include "kiln/kernel.h"

namespace kiln {

namespace remote {
class Client;
struct LoadedModule;
}  // namespace remote

/// A kernel on the server, with the interface of `LinkedKernel`. Local arrays are uploaded and outputs copied back.
class RemoteKernel : public Launchable<RemoteKernel> {
 public:
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::vector<Parameter>& parameters() const { return parameters_; }
  [[nodiscard]] bool is_cuda() const { return is_cuda_; }
  [[nodiscard]] bool uses_threads() const { return uses_threads_; }

  /// Runs the kernel on the server and waits for its outputs.
  void launch(Grid grid, Arguments arguments, Host* host = nullptr) const;

 private:
  friend class RemoteModule;
  RemoteKernel() = default;

  std::shared_ptr<const remote::LoadedModule> module_;
  std::string name_;
  std::vector<Parameter> parameters_;
  bool is_cuda_ = false, uses_threads_ = false;
};

/// The device of a remote module, with the interface of `Device`. Each module has separate statistics.
class RemoteDevice {
 public:
  explicit RemoteDevice(std::shared_ptr<const remote::LoadedModule> module) : module_(std::move(module)) {}

  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] std::map<std::string, std::int64_t> stats(Host* host = nullptr) const;
  void clear_stats(Host* host = nullptr) const;
  /// Writes the device's trace to `path` on the local machine.
  void save_trace(const std::filesystem::path& path, Host* host = nullptr) const;

 private:
  std::shared_ptr<const remote::LoadedModule> module_;
};

/// A module that is loaded on the server, with the interface of `Module`. `Connection::load` returns it.
class RemoteModule {
 public:
  explicit RemoteModule(std::shared_ptr<const remote::LoadedModule> module) : module_(std::move(module)) {}

  [[nodiscard]] RemoteKernel get_kernel(const std::string& name, Host* host = nullptr) const;
  [[nodiscard]] const std::vector<std::string>& kernel_names() const;
  [[nodiscard]] RemoteDevice device() const { return RemoteDevice(module_); }

 private:
  std::shared_ptr<const remote::LoadedModule> module_;
};

/// Options for an SSH connection.
struct ConnectOptions {
  double timeout = 30;                   ///< Seconds without a response, at least 1. A busy server does not time out.
  std::vector<std::string> ssh_options;  ///< Additional command-line arguments for `ssh`.
};

/// A connection to a `kiln serve` process.
class Connection {
 public:
  /// Connects to `url`: "ssh://[user@]host[:port]", followed by the path of `kiln` if it is not on the remote PATH.
  explicit Connection(const std::string& url, const ConnectOptions& options = {}, Host* host = nullptr);
  /// Connects through the standard input and output of `command`, which must run `kiln serve`.
  static Connection from_command(const std::vector<std::string>& command, double timeout = 30, Host* host = nullptr);

  /// The name of a device on the server, or a local device whose settings the server should use.
  using DeviceChoice = std::variant<std::string, Device>;

  /// Uploads the module saved at `path` and loads it on the server's `device`.
  [[nodiscard]] RemoteModule load(const std::filesystem::path& path,
                                  const std::optional<DeviceChoice>& device = std::nullopt, Host* host = nullptr) const;
  /// Closes the connection. Otherwise it closes when its last handle is destroyed.
  void close() const;

 private:
  explicit Connection(std::shared_ptr<remote::Client> client) : client_(std::move(client)) {}
  std::shared_ptr<remote::Client> client_;
};

/// Serves one client on `input_fd` and `output_fd` until it disconnects. SIGPIPE must be ignored.
void serve(int input_fd, int output_fd);

}  // namespace kiln
