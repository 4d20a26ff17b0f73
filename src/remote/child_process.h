// A child process whose standard input and output form a `Channel`.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>

#include "remote/protocol.h"

namespace kiln::remote {

class ChildProcess final : public Channel {
 public:
  /// Spawns `command`. A transfer that makes no progress for `timeout` seconds fails. Throws LaunchError if the spawn
  /// fails.
  ChildProcess(const std::vector<std::string>& command, double timeout);
  ~ChildProcess() override { stop(); }
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  void read(std::span<char> bytes) override;
  void write(std::span<const char> bytes) override;

  /// Closes the connection, and kills the process if it does not exit within a second.
  void stop();
  /// Stops the process, and throws a "connection-lost" error with `reason` and the tail of its standard error.
  [[noreturn]] void throw_connection_lost(std::string_view reason);

  Host* host = nullptr;            ///< Polled during a wait.
  std::atomic<bool> is_cancelled;  ///< Another thread sets it to interrupt a wait.

 private:
  /// Retries `transfer`, polling the socket for `event`, until it moves some bytes. Returns their number.
  std::size_t transfer_when_ready(short event, const std::function<ssize_t()>& transfer);
  void drain_stderr();

  std::string name_;
  std::chrono::duration<double> timeout_;
  std::chrono::steady_clock::time_point next_poll_;
  pid_t pid_ = 0, parent_pid_;
  int socket_ = -1, stderr_socket_ = -1;
  std::string stderr_tail_;
};

}  // namespace kiln::remote
