// What bounds the server's threads, sockets and queue.
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <latch>

#include "base/descriptor.h"
#include "server/admission.h"
#include "server/connection_threads.h"
#include "server/open_sockets.h"

namespace quire::server {
namespace {

TEST(ConnectionThreads, RunsUpToItsLimitAtOnceAndReusesFreedPlaces) {
  constexpr int kLimit = 3;
  std::latch all_running(kLimit + 1);
  std::atomic<int> ran = 0;
  const auto work = [&] {
    all_running.arrive_and_wait();
    ++ran;
  };
  ConnectionThreads threads(kLimit);
  for (int i = 0; i < kLimit; ++i) EXPECT_TRUE(threads.start(work));
  EXPECT_FALSE(threads.start([&] { ran += 100; }));

  all_running.arrive_and_wait();
  while (!threads.start([&] { ++ran; })) std::this_thread::yield();
  threads.join();
  EXPECT_EQ(ran, kLimit + 1);
}

TEST(Admission, APlaceIsHeldFromEnteringToTheTicketsEnd) {
  Admission admission(/*places=*/1, /*room_bytes=*/0);
  Admission::Ticket late(admission);
  {
    Admission::Ticket first(admission);
    EXPECT_TRUE(first.enter());
    EXPECT_FALSE(Admission::Ticket(admission).enter());
    EXPECT_EQ(admission.open_tickets(), 2);
  }
  EXPECT_TRUE(late.enter());
}

TEST(Admission, LargeRequestsShareTheRoomAndShutOutNoSmallOne) {
  constexpr std::size_t kFree = Admission::kFreeBytes;
  Admission admission(/*places=*/9, /*room_bytes=*/100);
  Admission::Ticket other(admission);
  {
    Admission::Ticket large(admission);
    EXPECT_TRUE(large.hold(kFree + 500));  // Alone, any size fits.
    EXPECT_TRUE(other.hold(kFree));
    EXPECT_FALSE(other.hold(kFree + 1));
    EXPECT_TRUE(large.hold(kFree + 60));
    EXPECT_FALSE(other.hold(kFree + 41));
    EXPECT_TRUE(other.hold(kFree + 40));
  }
  EXPECT_TRUE(Admission::Ticket(admission).hold(kFree + 60));
}

struct Connection {
  explicit Connection(OpenSockets& sockets, std::array<int, 2> ends = socket_pair())
      : ours(Descriptor::adopt(ends[0], "ours")),
        theirs(Descriptor::adopt(ends[1], "theirs")),
        entry(sockets, ends[0]) {}

  static std::array<int, 2> socket_pair() {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    return ends;
  }

  bool has_ended() const {
    pollfd state{.fd = theirs.number(), .events = POLLRDHUP};
    return poll(&state, 1, 0) > 0;
  }

  Descriptor ours;
  Descriptor theirs;
  OpenSockets::Entry entry;
};

TEST(OpenSockets, BeyondTheLimitTheLongestIdleIsEndedAndNeverABusyOne) {
  OpenSockets sockets(3);
  Connection busy(sockets);
  Connection used_again(sockets);
  const Connection idle(sockets);
  busy.entry.mark_busy();
  used_again.entry.mark_idle();
  const Connection newest(sockets);
  const auto ended = [&] {
    return std::array{busy.has_ended(), used_again.has_ended(), idle.has_ended(), newest.has_ended()};
  };
  EXPECT_EQ(ended(), (std::array{false, false, true, false}));

  sockets.end_all();
  EXPECT_EQ(ended(), (std::array{true, true, true, true}));
  EXPECT_TRUE(Connection(sockets).has_ended());
}

}  // namespace
}  // namespace quire::server
