#include "serving/response_store.h"

#include <gtest/gtest.h>

namespace quire::serving {
namespace {

constexpr std::size_t kEntryBytes = 100'000;
constexpr std::size_t kRoomForFour = 9 * kEntryBytes / 2;

void put_entries(ResponseStore& store, const std::string& tenant, std::string_view ids) {
  for (const char id : ids) store.put(tenant, {id}, {.json = std::string(kEntryBytes, id)});
}

std::string ids_kept(ResponseStore& store, const std::string& tenant) {
  std::string ids;
  for (char id = 'a'; id <= 'z'; ++id) {
    if (const auto stored = store.find(tenant, {id})) ids += stored->json.front();
  }
  return ids;
}

TEST(ResponseStore, DropsWhatWasUsedLeastRecently) {
  ResponseStore store(kRoomForFour);
  put_entries(store, "one", "abcd");
  store.find("one", "a");
  put_entries(store, "one", "ef");
  EXPECT_EQ(ids_kept(store, "one"), "adef");
  EXPECT_LE(store.bytes(), kRoomForFour);
}

TEST(ResponseStore, ABusyTenantNeitherSeesNorDisplacesAnothersShare) {
  ResponseStore store(kRoomForFour);
  put_entries(store, "quiet", "ab");
  put_entries(store, "busy", "cdefghij");
  store.erase("busy", "a");
  EXPECT_EQ(ids_kept(store, "quiet"), "ab");
  EXPECT_EQ(ids_kept(store, "busy"), "ij");
}

TEST(ResponseStore, WhatCannotFitDisplacesNothing) {
  ResponseStore store(kRoomForFour);
  put_entries(store, "one", "a");
  store.put("one", "b", {.json = "b", .conversation = std::string(kRoomForFour, 'b')});
  EXPECT_EQ(ids_kept(store, "one"), "a");
}

TEST(ResponseStore, ErasesAResponseWithItsItems) {
  ResponseStore store(kRoomForFour);
  put_entries(store, "one", "aab");
  store.put("one", "r", {.json = "r", .item_ids = {"a", "b", "gone"}});
  store.erase("one", "r");
  EXPECT_EQ(ids_kept(store, "one"), "");
  EXPECT_EQ(store.bytes(), 0);
}

}  // namespace
}  // namespace quire::serving
