#include "server/event_writer.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

namespace quire::server {
namespace {

struct SilentReply final : api::Reply {
  bool streamed() const override { return true; }
  std::vector<Json> next(std::chrono::milliseconds) override { return {}; }
  bool done() const override { return is_done; }
  std::vector<Json> keep_alive() override { return std::vector(pings ? 1 : 0, Json{{"type", "ping"}}); }
  bool names_events() const override { return pings; }
  Json error_chunk(const std::exception& error) override { return error.what(); }
  const serving::Account* account() const override { return nullptr; }

  bool pings = false;
  bool is_done = false;
};

EventWriter::TimePoint after_intervals(int count) {
  return EventWriter::TimePoint(count * kKeepAliveInterval);
}

TEST(EventWriter, BreaksOnlyASilenceOfAWholeInterval) {
  constexpr std::chrono::milliseconds kMoment{1};
  SilentReply reply;
  EventWriter writer(reply, after_intervals(0));
  EXPECT_EQ(writer.write({}, after_intervals(1) - kMoment).bytes, "");
  EXPECT_EQ(writer.write({}, after_intervals(1)).bytes, ": keep-alive\n\n");
  EXPECT_EQ(writer.write({}, after_intervals(2) - kMoment).bytes, "");
  EXPECT_EQ(writer.write(std::vector(1, Json(7)), after_intervals(3)).bytes, "data: 7\n\n");
  EXPECT_EQ(writer.write({}, after_intervals(4) - kMoment).bytes, "");

  reply.is_done = true;
  const StreamPiece last = writer.write({}, after_intervals(5));
  EXPECT_EQ(last.bytes, "data: [DONE]\n\n");
  EXPECT_TRUE(last.is_last);
}

TEST(EventWriter, PrefersTheFormatsOwnKeepAlive) {
  SilentReply reply;
  reply.pings = true;
  const StreamPiece piece = EventWriter(reply, after_intervals(0)).write({}, after_intervals(1));
  EXPECT_EQ(piece.bytes, "event: ping\ndata: {\"type\":\"ping\"}\n\n");
  EXPECT_FALSE(piece.is_last);
}

}  // namespace
}  // namespace quire::server
