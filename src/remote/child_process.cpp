#include "remote/child_process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "support/polling.h"
#include "support/text.h"

namespace kiln::remote {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto exit_timeout = 1s;
constexpr std::size_t max_stderr_bytes = 2000;

/// Creates a socket pair. Unlike a pipe, a socket can be written without raising SIGPIPE after its peer has closed.
std::array<int, 2> create_socket_pair() {
  std::array<int, 2> sockets{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data());
  return sockets;
}

void close_once(int& descriptor) {
  if (descriptor >= 0) close(std::exchange(descriptor, -1));
}

}  // namespace

ChildProcess::ChildProcess(const std::vector<std::string>& command, double timeout)
    : name_(command.at(0)), timeout_(timeout), parent_pid_(getpid()) {
  std::vector<char*> argv;
  for (const std::string& argument : command) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);
  auto data_sockets = create_socket_pair();
  auto stderr_sockets = create_socket_pair();
  std::tie(socket_, stderr_socket_) = std::pair(data_sockets[0], stderr_sockets[0]);
  int error = std::min(socket_, stderr_socket_) < 0 ? errno : 0;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, descriptor == STDERR_FILENO ? stderr_sockets[1] : data_sockets[1],
                                     descriptor);
  if (error == 0) error = posix_spawnp(&pid_, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close_once(data_sockets[1]);
  close_once(stderr_sockets[1]);
  if (error == 0) return;
  pid_ = 0;
  stop();
  throw_error<LaunchError>({}, "cannot-connect", "cannot run {}: {}", quote_string(name_), std::strerror(error));
}

void ChildProcess::drain_stderr() {
  std::array<char, 4096> bytes{};
  const ssize_t count = recv(stderr_socket_, bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (count == 0) close_once(stderr_socket_);
  if (count > 0) stderr_tail_.append(bytes.data(), count);
  stderr_tail_.erase(0, stderr_tail_.size() - std::min(stderr_tail_.size(), max_stderr_bytes));
}

std::size_t ChildProcess::transfer_when_ready(short event, const std::function<ssize_t()>& transfer) {
  for (const auto deadline = Clock::now() + timeout_;;) {
    if (socket_ < 0 || is_cancelled || getpid() != parent_pid_)
      throw_error<Error>({}, "connection-lost", "the connection is closed");
    if (Clock::now() > next_poll_) {
      next_poll_ = Clock::now() + host_poll_interval;
      Host::get_or_default(host).poll();
    }
    const ssize_t count = transfer();
    if (count > 0) return count;
    if (count == 0 || (errno != EAGAIN && errno != EINTR)) throw_connection_lost("was closed");
    if (Clock::now() > deadline) throw_connection_lost(fmt::format("timed out after {} seconds", timeout_.count()));
    std::array<pollfd, 2> poll_descriptors{{{socket_, event}, {stderr_socket_, POLLIN}}};
    poll(poll_descriptors.data(), poll_descriptors.size(), host_poll_interval.count());
    if (poll_descriptors[1].revents != 0) drain_stderr();
  }
}

void ChildProcess::read(std::span<char> bytes) {
  while (!bytes.empty())
    bytes = bytes.subspan(
        transfer_when_ready(POLLIN, [&] { return recv(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT); }));
}

void ChildProcess::write(std::span<const char> bytes) {
  while (!bytes.empty())
    bytes = bytes.subspan(transfer_when_ready(
        POLLOUT, [&] { return ::send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL); }));
}

void ChildProcess::stop() {
  // In a forked process, the child belongs to the parent, so only close the copies of the descriptors.
  if (const pid_t pid = std::exchange(pid_, 0); pid != 0 && getpid() == parent_pid_) {
    shutdown(socket_, SHUT_RDWR);
    for (const auto deadline = Clock::now() + exit_timeout; waitpid(pid, nullptr, WNOHANG) == 0;) {
      if (Clock::now() > deadline) kill(pid, SIGKILL);
      drain_stderr();
      std::this_thread::sleep_for(1ms);
    }
    drain_stderr();
  }
  close_once(socket_);
  close_once(stderr_socket_);
}

void ChildProcess::throw_connection_lost(std::string_view reason) {
  stop();
  stderr_tail_.erase(stderr_tail_.find_last_not_of(" \r\n") + 1);
  throw_error<Error>({}, "connection-lost", "the connection through {} {}{}{}", quote_string(name_), reason,
                     stderr_tail_.empty() ? "" : "; stderr: ", stderr_tail_);
}

}  // namespace kiln::remote
