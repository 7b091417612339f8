// What bounds the server's threads, sockets and queue.
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <latch>
#include <list>
#include <thread>

#include "base/descriptor.h"
#include "grammar/lane.h"
#include "server/admission.h"
#include "server/connection_threads.h"
#include "server/open_sockets.h"
#include "serving/errors.h"

namespace quire::server {
namespace {

using namespace std::chrono_literals;
using Use = serving::Allowance::Use;

TEST(ConnectionThreads, RunsUpToItsLimitAtOnceAndReusesFreedPlaces) {
  constexpr int kLimit = 3;
  std::latch all_running(kLimit + 1);
  std::atomic<int> ran = 0;
  const auto work = [&] {
    all_running.arrive_and_wait();
    ++ran;
  };
  ConnectionThreads threads(kLimit, /*spares=*/0);
  for (int i = 0; i < kLimit; ++i) EXPECT_TRUE(threads.start(work));
  EXPECT_FALSE(threads.start([&] { ran += 100; }));

  all_running.arrive_and_wait();
  while (!threads.start([&] { ++ran; })) std::this_thread::yield();
  threads.join();
  EXPECT_EQ(ran, kLimit + 1);
}

TEST(ConnectionThreads, ASpareOneWorksOnlyWhenItMay) {
  std::atomic<int> ran = 0;
  ConnectionThreads threads(/*limit=*/0, /*spares=*/1);
  EXPECT_FALSE(threads.start([&] { ran += 100; }));
  EXPECT_FALSE(threads.hand_over([&] { ran += 100; }, 10ms, /*may_use_spare=*/false));
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(threads.hand_over([&] { ++ran; }, 60s, /*may_use_spare=*/true));
  threads.join();
  EXPECT_EQ(ran, 3);
}

// 0 if it is not refused.
int status_of(const std::function<void()>& request) {
  try {
    request();
    return 0;
  } catch (const serving::StatusError& error) {
    return error.status();
  }
}

int enter(Admission::Ticket& ticket, std::size_t queue = 0) {
  return status_of([&] { ticket.enter(queue); });
}

TEST(Admission, ASlotIsHeldUntilTheQueueIsLeftAndAConnectionUntilTheEnd) {
  Admission admission(/*places=*/{1}, /*room_bytes=*/0);
  admission.limit_connections(3);
  Admission::Ticket second(admission, 0);
  Admission::Ticket third(admission, 0);
  {
    Admission::Ticket first(admission, 0);
    EXPECT_EQ(enter(first), 0);
    EXPECT_EQ(enter(second), 429);
    first.leave_queue();
    first.leave_queue();
    EXPECT_EQ(enter(second), 0);
    second.leave_queue();
    EXPECT_EQ(enter(third), 429);
    EXPECT_EQ(admission.open_tickets(), 3);
  }
  EXPECT_EQ(enter(third), 0);
}

TEST(Admission, AFullQueueLeavesTheOthersTheirSlots) {
  Admission admission(/*places=*/{1, 2}, /*room_bytes=*/0);
  EXPECT_EQ(admission.places(), 3);
  std::deque<Admission::Ticket> tickets;
  const auto enter_new = [&](std::size_t queue) { return enter(tickets.emplace_back(admission, 0), queue); };
  EXPECT_EQ((std::array{enter_new(1), enter_new(1), enter_new(1)}), (std::array{0, 0, 429}));
  EXPECT_EQ((std::array{enter_new(0), enter_new(0)}), (std::array{0, 429}));
  tickets.pop_front();
  EXPECT_EQ((std::array{enter_new(0), enter_new(1)}), (std::array{429, 0}));
}

TEST(Admission, LargeRequestsShareTheRoomAndShutOutNoSmallOneAndNoOtherKey) {
  Admission admission(/*places=*/{9}, /*room_bytes=*/100 * Admission::kStepBytes);
  const auto hold = [](Admission::Ticket& ticket, std::size_t steps, Use use = Use::kRequest) {
    return status_of([&] { ticket.hold(use, Admission::kFreeBytes + steps * Admission::kStepBytes); });
  };
  Admission::Ticket same_key(admission, 0);
  {
    Admission::Ticket large(admission, 0);
    EXPECT_EQ(hold(large, 501), 413);
    EXPECT_EQ(hold(large, 500), 0);
    EXPECT_EQ(hold(large, 0, Use::kReply), 413);  // The uses add up.
    EXPECT_EQ(hold(same_key, 13), 429);
    EXPECT_EQ(hold(same_key, 10), 0);
    Admission::Ticket other_key(admission, 1);
    EXPECT_EQ(hold(other_key, 41), 429);
    EXPECT_EQ(hold(other_key, 40), 0);
    EXPECT_EQ(hold(large, 30), 0);
    EXPECT_EQ(hold(same_key, 31), 429);
    EXPECT_EQ(hold(same_key, 30), 0);
  }
  EXPECT_EQ(hold(same_key, 500), 0);
}

TEST(Admission, AReplyGrowsIntoItsPromisedRoomThoughAllOtherRoomIsTaken) {
  constexpr std::size_t kRoomBytes = 100 * Admission::kStepBytes;
  Admission admission(/*places=*/{9}, kRoomBytes);
  Admission::Ticket ticket(admission, 0);
  Admission::Ticket other(admission, 0);
  constexpr std::size_t kPromisedBytes = Admission::kFreeBytes + kRoomBytes / 2;
  ticket.hold(Use::kPromised, kPromisedBytes);
  other.hold(Use::kRequest, kPromisedBytes);
  EXPECT_EQ(status_of([&] { ticket.hold(Use::kUnread, kPromisedBytes / 4); }), 0);
  EXPECT_EQ(status_of([&] { ticket.hold(Use::kBacklog, kPromisedBytes / 4); }), 0);
  EXPECT_EQ(status_of([&] { ticket.hold(Use::kReply, kPromisedBytes / 2); }), 0);
  EXPECT_EQ(status_of([&] { ticket.hold(Use::kReply, kPromisedBytes / 2 + 1); }), 429);
}

TEST(FairPool, GreedyKeysEndWithEqualSharesAndNeverPassTheReserve) {
  constexpr std::size_t kLimit = 120;
  for (const std::size_t keys : {2, 3, 6}) {
    FairPool pool(kLimit);
    std::deque<std::size_t> holders;
    const auto take_all = [&](std::size_t key) {
      for (; pool.has_room(key, 1); holders.push_back(key)) pool.take(key, 1);
      EXPECT_LE(pool.total(), kLimit + pool.reserve());
    };
    for (std::size_t key = 0; key < keys; ++key) {
      take_all(key);
      EXPECT_EQ(holders.back(), key);
    }
    EXPECT_EQ(std::ranges::count(holders, 0), kLimit);
    // The first key is always the quickest to ask again.
    for (int i = 0; i < 1000; ++i) {
      pool.give_back(holders.front(), 1);
      holders.pop_front();
      for (std::size_t key = 0; key < keys; ++key) take_all(key);
    }
    for (std::size_t key = 0; key < keys; ++key) EXPECT_GE(std::ranges::count(holders, key), kLimit / keys);
  }
}

TEST(Lane, TenantsTakeTurnsAndNoneLosesATurnThatItHas) {
  Lane lane(/*width=*/1);
  std::list<std::pair<char, std::optional<Lane::Ticket>>> tickets;
  for (const std::string_view tenant : {"a", "a", "a", "b", "b", "c"})
    tickets.emplace_back(tenant[0], std::nullopt).second.emplace(lane, tenant);
  std::string order;
  while (!tickets.empty()) {
    const auto next = std::ranges::find_if(tickets, [](const auto& each) { return each.second->has_turn(); });
    order += next->first;
    tickets.erase(next);
  }
  EXPECT_EQ(order, "abcaba");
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

TEST(OpenSockets, TheLongestIdleAndTheOverdueAreEndedAndNeverABusyOne) {
  OpenSockets sockets;
  Connection busy(sockets);
  Connection used_again(sockets);
  const Connection idle(sockets);
  busy.entry.mark_busy();
  used_again.entry.mark_idle();
  Connection newest(sockets);
  EXPECT_FALSE(sockets.end_longest_idle(/*grace=*/1h));
  EXPECT_TRUE(sockets.end_longest_idle(/*grace=*/0s));
  const auto ended = [&] {
    return std::array{busy.has_ended(), used_again.has_ended(), idle.has_ended(), newest.has_ended()};
  };
  EXPECT_EQ(ended(), (std::array{false, false, true, false}));

  busy.entry.set_deadline(OpenSockets::Clock::now());
  used_again.entry.set_deadline(OpenSockets::Clock::now() + 1h);
  newest.entry.set_deadline(OpenSockets::Clock::now());
  sockets.end_overdue();
  EXPECT_EQ(ended(), (std::array{false, false, true, true}));

  sockets.end_all();
  EXPECT_EQ(ended(), (std::array{true, true, true, true}));
  EXPECT_TRUE(Connection(sockets).has_ended());
}

}  // namespace
}  // namespace quire::server
