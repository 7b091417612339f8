#include "base/child_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <fstream>
#include <span>
#include <system_error>
#include <thread>

namespace quire {
namespace {

// Calls `move` until all the bytes have gone or come. Returns false if the other end is closed.
template <typename Byte, typename Move>
bool move_all(std::span<Byte> bytes, Move move) {
  while (!bytes.empty()) {
    const ssize_t count = move(bytes);
    if (count > 0) {
      bytes = bytes.subspan(count);
    } else if (count == 0 || errno != EINTR) {
      return false;
    }
  }
  return true;
}

void check(int error) {
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start a process");
}

}  // namespace

Link::~Link() { close(socket_); }

// A message is its size, and then its bytes.
void Link::send(std::string_view message) const {
  const auto write = [&](auto bytes) { return ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL); };
  const std::size_t size = message.size();
  if (move_all(std::as_bytes(std::span(&size, 1)), write)) move_all(std::span(message), write);
}

std::optional<std::string> Link::receive() const {
  const auto read = [&](auto bytes) { return recv(socket_, bytes.data(), bytes.size(), 0); };
  std::size_t size = 0;
  if (!move_all(std::as_writable_bytes(std::span(&size, 1)), read)) return std::nullopt;
  std::string message(size, '\0');
  if (!move_all(std::span(message), read)) return std::nullopt;
  return message;
}

bool Link::has_news(std::chrono::milliseconds timeout) const {
  pollfd watched{.fd = socket_, .events = POLLIN};
  return poll(&watched, 1, static_cast<int>(timeout.count())) > 0;
}

ChildProcess::ChildProcess(std::string name) {
  std::array<int, 2> ends{};
  check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? 0 : errno);
  link_.emplace(ends[0]);
  const Link childs_end(ends[1]);

  // The child must not hold a client's connection or the pipe of the results open.
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

  // It is left out of signals that go to the whole group, such as Ctrl-C's, as its parent may finish its
  // work.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int number : {SIGINT, SIGTERM}) sigaddset(&blocked, number);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  std::array<char*, 2> arguments = {name.data(), nullptr};
  const int error = posix_spawn(&pid_, "/proc/self/exe", &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  check(error);
}

ChildProcess::~ChildProcess() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::chrono::nanoseconds ChildProcess::cpu_time() const {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(pid_, &clock) == 0) clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::int64_t ChildProcess::resident_bytes() const {
  std::int64_t mapped_pages = 0;
  std::int64_t resident_pages = 0;
  std::ifstream(fmt::format("/proc/{}/statm", pid_)) >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

bool ChildProcess::has_crashed() const {
  siginfo_t end{};
  waitid(P_PID, pid_, &end, WEXITED | WNOWAIT);
  return end.si_code != CLD_EXITED && end.si_status != SIGKILL;
}

const Link& link_to_parent() {
  static const Link link(STDIN_FILENO);
  // PR_SET_PDEATHSIG would end the process with the thread that started it.
  std::thread([] {
    pollfd watched{.fd = STDIN_FILENO, .events = POLLRDHUP};
    while (poll(&watched, 1, /*timeout=*/-1) <= 0) {
    }
    _exit(0);
  }).detach();
  return link;
}

}  // namespace quire
